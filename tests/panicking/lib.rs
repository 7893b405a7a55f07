//! A module on Bloomgate's host layer whose handler and data type panic.

use std::ffi::CStr;

use bloomgate::args::ArgSpec;
use bloomgate::base::memory::{DefragContext, HeapUsage};
use bloomgate::base::rdb::RdbWrite;
use bloomgate::host::{
    Access, AofWriter, Arg, Command, CommandEntry, DataType, Digest, InfoSection, Loader,
    MainThread, Module, OwnedValue, RdbReader, RdbWriter, TypeEntry, TypeRegistration, Value,
    ValueStats, ValueVTable,
};

bloomgate::export_module!(Faulty);

struct Faulty;

const CALL: Command = Command::new(
    c"faulty.call",
    |context, keys| {
        let _open_key = keys.open_for_write(&context.args()[0]);
        panic!("100%s of a handler")
    },
    2,
    Access::Write,
);

const STORE: Command = Command::new(
    c"faulty.store",
    |context, keys| {
        keys.open_for_write(&context.args()[0]).set_value(OwnedValue::new(Unsavable(1)));
        context.reply().send_ok();
        Ok(())
    },
    2,
    Access::Write,
);

const COMMANDS: &[CommandEntry] = bloomgate::commands![CALL.syntax(|| vec![ArgSpec::KEY]), STORE];

impl Module for Faulty {
    const VERSION: i32 = 1;
    const NAME_CONFLICT_HINT: &'static str = "";

    fn configure(_main_thread: MainThread, _args: &[Arg]) -> Result<&'static CStr, String> {
        Ok(c"faulty")
    }

    fn register(loader: &Loader) -> Result<(), String> {
        loader.register_data_type(TypeEntry::of::<Unsavable>())?;
        loader.register_commands(COMMANDS, None)
    }

    fn write_info(_info: &mut InfoSection) {}

    fn get_jobs() -> Vec<&'static bloomgate::host::MaintenanceJob> {
        Vec::new()
    }
}

struct Unsavable(u64);

impl DataType for Unsavable {
    const NAME: &'static CStr = c"unsavable";
    const VERSION: i32 = 1;
    const VARIANTS: &'static [ValueVTable] = &[ValueVTable::of::<Self>()];

    fn registration() -> &'static TypeRegistration<Self> {
        static REGISTRATION: TypeRegistration<Unsavable> = TypeRegistration::unregistered();
        &REGISTRATION
    }

    fn load(_reader: &mut RdbReader, _version: i32) -> Option<OwnedValue> {
        None
    }
}

impl Value for Unsavable {
    type Type = Self;

    fn save(&self, writer: &mut RdbWriter) {
        writer.write_u64(self.0);
        panic!("half a save")
    }

    fn rewrite(&self, _aof: &mut AofWriter) {
        panic!("half a rewrite")
    }

    fn digest(&self, _digest: &mut Digest) {}

    fn copy(&self) -> Option<Self> {
        None
    }

    fn get_stats(&self) -> ValueStats {
        ValueStats::from_bytes(size_of::<Self>() as u64)
    }
}

impl HeapUsage for Unsavable {
    fn heap_bytes(&self) -> u64 {
        0
    }

    fn defrag(&mut self, _defrag_context: &mut impl DefragContext) {}
}
