//! `redis_exporter.lua`, scraped through the real exporter.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command};

use test_support::{Port, Server, get_project_path, install_tool, wait_until};

struct Exporter(Child);

impl Drop for Exporter {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

fn scrape_metrics(server: &Server) -> BTreeMap<String, f64> {
    let port = Port::reserve();
    let address = format!("127.0.0.1:{}", port.number);
    let executable = install_tool("redis-exporter").join("usr/bin/prometheus-redis-exporter");
    let mut command = Command::new(executable);
    command.args(["--redis.addr", &server.url(), "--web.listen-address", &address, "--script"]);
    command.arg(get_project_path("examples/integrations/redis_exporter.lua"));
    let _exporter = Exporter(command.spawn().unwrap());
    wait_until("the exporter listens", || TcpStream::connect(&address).is_ok());

    let (mut stream, mut response) = (TcpStream::connect(&address).unwrap(), String::new());
    stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    stream.read_to_string(&mut response).unwrap();
    response
        .lines()
        .filter_map(|line| line.strip_prefix("redis_script_values{")?.split_once("key=\""))
        .map(|(_, rest)| rest.split_once("\"} ").unwrap())
        .map(|(field, value)| (field.to_owned(), value.parse().unwrap()))
        .collect()
}

#[test]
fn exporter_exports_every_numeric_info_field_under_both_module_names() {
    for (name, load_arguments) in [("bf", ""), ("rl", "commands rl")] {
        let server = Server::builder().module_args(load_arguments).start();
        let mut client = server.connect();
        assert_eq!([(); 3].map(|()| client.query_int("RL.ALLOW key 1h 1")), [1, 0, 0]);

        let metrics = scrape_metrics(&server);
        assert_eq!(metrics[&format!("{name}_calls_denied")], 2.0);
        let section = client.get_info(name).into_iter();
        let numeric_fields =
            section.filter_map(|(field, value)| Some((field, value.parse().ok()?)));
        assert_eq!(metrics, numeric_fields.collect());
    }
}
