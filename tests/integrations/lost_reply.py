"""Makes redis-py time out after the server has run a command."""

from contextlib import contextmanager
from unittest.mock import patch

import redis


@contextmanager
def drop_next_reply():
    """The next reply is read and discarded. The client must be connected already."""
    read_response = redis.Connection.read_response
    dropped_replies = []

    def drop_first_reply(connection, *args, **options):
        reply = read_response(connection, *args, **options)
        if dropped_replies:
            return reply
        dropped_replies.append(reply)
        raise redis.TimeoutError("the reply was lost")

    with patch.object(redis.Connection, "read_response", drop_first_reply):
        yield
    assert dropped_replies
