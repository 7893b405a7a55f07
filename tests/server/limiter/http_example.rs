//! `examples/http_limit.py`, run as a subprocess.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Stdio};

use test_support::{Server, build_python_command};

struct Service(Child);

impl Drop for Service {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

#[test]
fn the_http_example_returns_429_with_retry_after_once_the_limit_is_reached() {
    let server = Server::start();
    let mut command = build_python_command("examples/http_limit.py", &server);
    command.args(["--port", "0", "--limit", "2", "--period", "3600"]).stdout(Stdio::piped());
    let mut service = Service(command.spawn().unwrap());
    let mut banner = String::new();
    BufReader::new(service.0.stdout.take().unwrap()).read_line(&mut banner).unwrap();
    let address = banner.trim().strip_prefix("Listening on http://").unwrap();
    let [first, second, third] = [(); 3].map(|()| {
        let (mut stream, mut response) = (TcpStream::connect(address).unwrap(), String::new());
        stream.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
        stream.read_to_string(&mut response).unwrap();
        response
    });

    assert!(first.starts_with("HTTP/1.0 200") && !first.contains("Retry-After"), "{first}");
    assert!(first.contains("RateLimit-Policy: \"default\";q=2;w=3600\r\n"), "{first}");
    assert!(first.contains("RateLimit: \"default\";r=1;t=3600\r\n"), "{first}");
    assert!(second.starts_with("HTTP/1.0 200") && second.contains(";r=0;"), "{second}");
    assert!(third.starts_with("HTTP/1.0 429"), "{third}");
    let retry_after = third.lines().find_map(|line| line.strip_prefix("Retry-After: "));
    assert!((3400..=3600).contains(&retry_after.unwrap().parse().unwrap()), "{third}");
}
