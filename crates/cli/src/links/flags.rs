//! Rewrites a command line of one of SPDK's programs, by a table of its flags.

use anyhow::{anyhow, bail};
use clap::{Arg, ArgAction, Command};
use std::ffi::OsString;

/// How SPDK spells a flag, as `"-c --config --json FILE"`, and what becomes of it.
pub type Flag = (&'static str, Effect);

#[derive(Clone, Copy)]
pub enum Effect {
    /// Our long flag of the same meaning, and a line of help.
    Means(&'static str, &'static str),
    /// The same, for a value that we spell differently.
    Converts(&'static str, fn(&str) -> Result<String, &'static str>, &'static str),
    /// Tuning that means nothing here.
    Ignored,
    /// Ignored with one of these values, and refused with any other.
    IgnoredIf(&'static [&'static str]),
    /// It would change data, security or what is measured. This says what is missing.
    Refused(&'static str),
    Help,
    Version,
}

pub struct Program {
    pub name: &'static str,
    pub about: &'static str,
    pub flags: &'static [&'static [Flag]],
}

impl Program {
    /// The same request in our flags, each as one word.
    pub fn rewrite(&self, words: &[OsString]) -> anyhow::Result<Vec<String>> {
        // Commands that are pasted from a PDF have them.
        let mut texts = words.iter().filter_map(|word| word.to_str());
        if let Some(word) = texts.find(|word| word.starts_with(['–', '—', '−'])) {
            bail!("{word} begins with a typographic dash; type a hyphen in its place");
        }
        let matches = self.command().try_get_matches_from(words)?;
        let mut ours = Vec::new();
        for (spelling, effect) in self.flags.concat() {
            let name = Vec::from_iter(names(spelling)).join(" or ");
            let is_request = matches!(effect, Effect::Help | Effect::Version);
            let values = if is_request { None } else { matches.get_many::<String>(spelling) };
            for value in values.into_iter().flatten() {
                match effect {
                    Effect::Means(flag, _) if value_name(spelling).is_none() => {
                        ours.push(flag.into())
                    }
                    Effect::Means(flag, _) => ours.push(format!("{flag}={value}")),
                    Effect::Converts(flag, convert, _) => {
                        let value =
                            convert(value).map_err(|why| anyhow!("{name} {value}: {why}"))?;
                        ours.push(format!("{flag}={value}"));
                    }
                    Effect::IgnoredIf(harmless) if !harmless.contains(&value.as_str()) => {
                        bail!("{name}: {value} is not supported; choose {}", harmless.join(" or "))
                    }
                    Effect::Refused(what) => bail!("{name}: Ripstop has no {what}; leave it out"),
                    Effect::Ignored | Effect::IgnoredIf(_) | Effect::Help | Effect::Version => {}
                }
            }
        }
        Ok(ours)
    }

    fn command(&self) -> Command {
        Command::new(self.name)
            .bin_name(self.name)
            .about(self.about)
            .version(concat!("(Ripstop) ", env!("CARGO_PKG_VERSION")))
            .no_binary_name(true)
            .disable_help_flag(true)
            .disable_version_flag(true)
            // As getopt does.
            .infer_long_args(true)
            .args(self.flags.concat().into_iter().map(argument))
    }
}

/// Reads our own flags. As in SPDK, the last of a flag that is repeated counts.
pub fn parse<A: clap::Args>(words: &[String]) -> Result<A, clap::Error> {
    let command = Command::new("ripstop").no_binary_name(true).args_override_self(true);
    A::from_arg_matches(&A::augment_args(command).try_get_matches_from(words)?)
}

fn argument((spelling, effect): Flag) -> Arg {
    let mut argument = Arg::new(spelling).action(ArgAction::Append);
    for name in names(spelling) {
        argument = match name.strip_prefix("--") {
            Some(long) if argument.get_long().is_some() => argument.visible_alias(long),
            Some(long) => argument.long(long),
            None => argument.short(name.chars().nth(1)),
        };
    }
    argument = match (value_name(spelling), effect) {
        (_, Effect::Help | Effect::Version) => argument,
        (Some(value), _) if argument.is_positional() => argument.value_name(value),
        (Some(value), _) => argument.value_name(value).allow_hyphen_values(true),
        (None, _) => argument.num_args(0).default_missing_value(""),
    };
    match effect {
        Effect::Means(_, help) | Effect::Converts(_, _, help) => argument.help(help),
        Effect::Ignored => argument.help_heading("Ignored"),
        Effect::IgnoredIf(values) => {
            argument.help_heading("Ignored").help(format!("Only {}", values.join(" or ")))
        }
        Effect::Refused(what) => argument.help_heading("Refused").help(format!("No {what}")),
        Effect::Help => argument.action(ArgAction::Help).help("Print help"),
        Effect::Version => argument.action(ArgAction::Version).help("Print the version"),
    }
}

fn names(spelling: &'static str) -> impl Iterator<Item = &'static str> {
    spelling.split(' ').filter(|word| word.starts_with('-'))
}

fn value_name(spelling: &'static str) -> Option<&'static str> {
    spelling.split(' ').find(|word| !word.starts_with('-'))
}

/// SPDK's reports write core 0 as `0`, which as a mask would be no core at all.
pub fn core_mask(mask: &str) -> Result<String, &'static str> {
    Ok(if mask == "0" { "[0]" } else { mask }.into())
}
