//! The CPU cores, the module libraries to compare, and the settings of a run.

use std::cell::RefCell;
use std::collections::HashMap;
use std::env;
use std::path::PathBuf;
use std::process::Command;

use core_affinity::CoreId;

use crate::deployment::Deployment;
use test_support::{
    Server, ServerBinary, ServerBuilder, cmd, get_library_from_env, get_module_path,
    get_project_path, run_for_stdout,
};

/// The module that a server loads.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Module {
    Bloomgate,
    RedisBloom,
    RedisCell,
    /// `floor.c`, whose commands do the minimum work of a module command: a lower bound on time.
    Floor,
    None,
}

/// The iterators and chunks that `BF.SCANDUMP` returns.
pub type Dump = Vec<(i64, Vec<u8>)>;

pub struct BenchEnvironment {
    libraries: HashMap<Module, PathBuf>,
    /// `None` if there is one core, or the system cannot pin threads.
    cores: Option<Cores>,
    /// Filter dumps by description. Filling a filter is slow, so later cases load its dump.
    pub dumps: RefCell<HashMap<String, Dump>>,
    /// `BENCH_SCALE=quick`: fewer rounds.
    pub is_quick: bool,
    /// An environment without peers, in which [`Module::Bloomgate`] is `BASELINE_MODULE`.
    pub baseline: Option<Box<Self>>,
}

#[derive(Clone, Copy)]
struct Cores {
    driver: CoreId,
    server: CoreId,
}

impl BenchEnvironment {
    pub fn new() -> Self {
        let is_quick = match env::var("BENCH_SCALE").unwrap_or_default().as_str() {
            "" => false,
            "quick" => true,
            scale => panic!("BENCH_SCALE must be `quick` or unset, got {scale:?}"),
        };
        // This may build the module, so it precedes the pinning to one core.
        let bloomgate = get_module_path().to_owned();
        let (floor, cores) = (build_floor_module(), pin_driver());
        let create = |bloomgate, baseline| Self {
            libraries: [(Module::Bloomgate, bloomgate), (Module::Floor, floor.clone())].into(),
            cores,
            dumps: RefCell::default(),
            is_quick,
            baseline,
        };
        let baseline = get_library_from_env("BASELINE_MODULE").map(|path| create(path, None));
        let mut environment = create(bloomgate, baseline.map(Box::new));
        for (module, variable) in
            [(Module::RedisBloom, "PEER_BLOOM"), (Module::RedisCell, "PEER_CELL")]
        {
            environment.libraries.extend(get_library_from_env(variable).map(|path| (module, path)));
        }
        environment
    }

    pub fn describe(&self) -> String {
        let ServerBinary { kind, version: (major, minor), .. } = ServerBinary::under_test();
        let pinning = match self.cores {
            Some(_) => "pinned to one core and driven from another",
            None => "not pinned to a core",
        };
        format!("{kind:?} {major}.{minor}, {pinning}.")
    }

    pub fn has_module(&self, module: Module) -> bool {
        module == Module::None || self.libraries.contains_key(&module)
    }

    /// Whether the server for `deployment` is available, and `module` loads into it.
    pub fn can_deploy(&self, module: Module, deployment: Deployment) -> bool {
        if !self.has_module(module) || !deployment.is_available() {
            return false;
        }
        let Some(library) =
            self.libraries.get(&module).filter(|_| deployment == Deployment::Valkey)
        else {
            return true;
        };
        let server = self.deploy_server(Module::None, deployment);
        server.connect().try_run(cmd("MODULE LOAD").arg(library.to_str())).is_ok()
    }

    pub fn start_server(&self, module: Module) -> Server {
        self.deploy_server(module, Deployment::Plain)
    }

    /// Panics unless `has_module(module)`.
    pub fn deploy_server(&self, module: Module, deployment: Deployment) -> Server {
        // Without a buffer limit, loading a large filter does not disconnect a replica.
        let mut builder = Server::builder()
            .without_module()
            .config("client-output-buffer-limit", "replica 0 0 0");
        if module != Module::None {
            builder = builder.other_module(&self.libraries[&module]);
        }
        let server = self.start_pinned(deployment.configure(builder));
        deployment.prepare(&server);
        server
    }

    /// Starts Bloomgate with a definitions file that contains `definitions`.
    pub fn start_with_definitions(&self, definitions: String) -> Server {
        let library = self.libraries[&Module::Bloomgate].display();
        let builder = Server::builder().without_module().file("definitions.conf", definitions);
        self.start_pinned(
            builder
                .config("loadmodule", format!("\"{library}\" definitions-file definitions.conf")),
        )
    }

    /// Starts a server on the server core. A replica of it runs on the driver's core.
    pub fn start_pinned(&self, builder: ServerBuilder) -> Server {
        let Some(cores) = self.cores else {
            return builder.start();
        };
        // A process inherits the CPU affinity of the thread that starts it.
        assert!(core_affinity::set_for_current(cores.server));
        let server = builder.start();
        assert!(core_affinity::set_for_current(cores.driver));
        server
    }
}

fn pin_driver() -> Option<Cores> {
    let [driver, server, ..] = core_affinity::get_core_ids()?[..] else {
        return None;
    };
    core_affinity::set_for_current(driver).then_some(Cores { driver, server })
}

fn build_floor_module() -> PathBuf {
    let library = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("floor.so");
    run_for_stdout(
        Command::new("cc")
            .args(["-O2", "-Wall", "-Wextra", "-shared", "-fPIC", "-o"])
            .args([&library, &get_project_path("benches/compare/floor.c")]),
    );
    library
}
