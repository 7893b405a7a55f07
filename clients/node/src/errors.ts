// Classifies the errors of node-redis and ioredis.

/** Whether the server sent `error`. An error reply starts with a code, such as ERR. */
export function isErrorReply(error: unknown): error is Error {
  return error instanceof Error && /^[A-Z]{3,} /.test(error.message) && !("errno" in error);
}

const UNAVAILABLE_REPLY =
  /^(?:OOM|READONLY|LOADING|BUSY|MISCONF|NOREPLICAS|UNBLOCKED|MASTERDOWN|CLUSTERDOWN|TRYAGAIN|MOVED|ASK|ERR max number of clients) /;

/** Whether `error`, from `send`, means that the server is down, failing over or out of memory. */
export function isUnavailable(error: unknown): error is Error {
  if (isErrorReply(error)) return UNAVAILABLE_REPLY.test(error.message);
  return error instanceof Error && !(error instanceof TypeError);
}

/** Whether a slot migration has put the command's keys on two nodes. */
export function isSplitByMigration(error: Error): boolean {
  // ioredis retries after TRYAGAIN, and then quotes the last of its redirections.
  return /(?:^|Last error: ReplyError: )(?:TRYAGAIN|MOVED|ASK) /.test(error.message);
}

/** Returns undefined for the error of a missing key, and throws any other. */
export function ignoreNotFound(error: unknown): undefined {
  if (!/^(?:ERR )?not found$/i.test((error as Error).message)) throw error;
}
