//! The `TOROID_*` variables that stand in for flags.

use std::env;
use std::ffi::OsStr;

use clap::error::{ContextKind, ContextValue};
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Command};

/// The grammar with empty variables unset, as the library has them.
pub fn without_empty(command: Command) -> Command {
    let unset_if_empty = |flag: Arg| match flag.get_env().and_then(env::var_os) {
        Some(text) if text.is_empty() => flag.env(None),
        _ => flag,
    };
    command.mut_args(unset_if_empty).mut_subcommands(without_empty)
}

/// Names the variable that holds a refused value, since clap blames the flag that it stands in for.
pub fn trace_value(mut error: clap::Error) -> clap::Error {
    let Some(ContextValue::String(value)) = error.get(ContextKind::InvalidValue) else {
        return error;
    };
    let holders = env::vars_os().filter(|(name, text)| {
        name.as_encoded_bytes().starts_with(b"TOROID_")
            && text.to_string_lossy().split(';').any(|part| !part.is_empty() && part == value)
    });
    let tips: Vec<_> =
        holders.map(|(name, _)| format!("{} holds that value", name.display()).into()).collect();
    if !tips.is_empty() {
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(tips));
    }
    error
}

/// Sets the variable of each flag that was typed, for the library in this process to read.
///
/// # Safety
/// The process has one thread.
pub unsafe fn export_typed(grammar: &Command, matches: &ArgMatches) {
    for flag in grammar.get_arguments() {
        let id = flag.get_id().as_str();
        if let Some(name) = flag.get_env()
            && matches.value_source(id) == Some(ValueSource::CommandLine)
        {
            let values: Vec<_> = matches.get_raw(id).into_iter().flatten().collect();
            // SAFETY: passed on from the caller.
            unsafe { env::set_var(name, values.join(OsStr::new(";"))) };
        }
    }
}
