//! Writes the parts of the manual that follow from the methods, and fails when they are stale.

use crate::command_line::{flags, flattened};
use crate::methods::{self, Method, Phase, SPDK_METHODS};
use crate::params::{Effect, Param, Shape};
use std::collections::BTreeMap;
use std::path::Path;
use std::{env, fs};

const MARK: &str =
    "<!-- The rest is written by `RIPSTOP_WRITE_DOCS=1 cargo test -p ripstop-control --lib`. -->\n";

fn keep_current(page: &str, rest: String) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs").join(page);
    let old = fs::read_to_string(&path).unwrap();
    let new = [old.split_once(MARK).expect("the page has the mark").0, MARK, &rest].concat();
    if env::var_os("RIPSTOP_WRITE_DOCS").is_some() {
        fs::write(&path, &new).unwrap();
    }
    assert!(fs::read_to_string(&path).unwrap() == new, "docs/{page} is stale. {MARK}");
}

fn code(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    Vec::from_iter(names.into_iter().map(|name| format!("`{}`", name.as_ref()))).join(", ")
}

/// The name of `param` within the objects that hold it.
fn path(params: &[Param], param: &Param) -> Option<String> {
    params.iter().find_map(|it| match it.shape {
        Shape::Object(fields) => Some(format!("{}.{}", it.name, path(fields, param)?)),
        _ => (it.name == param.name).then(|| it.name.to_owned()),
    })
}

fn names_with(method: &Method, wanted: fn(Effect) -> bool) -> String {
    let found = flattened(method.params).into_iter().filter(|(param, _)| wanted(param.effect));
    code(found.filter_map(|(param, _)| path(method.params, param)))
}

fn describe(method: &Method) -> String {
    let mut text = format!("\n### {}\n\n{}.", method.name, method.help);
    text += if method.has_effect { "" } else { " It has no effect here." };
    text +=
        if method.phase == Phase::Startup { " Only before `framework_start_init`." } else { "" };
    text.extend(method.alias.map(|alias| format!(" Also `{alias}`.")));
    let working =
        flattened(method.params).into_iter().filter(|(it, _)| matches!(it.effect, Effect::Works));
    let rows = String::from_iter(working.map(|(param, is_required)| {
        let spelling = match param.shape {
            _ if param.spelling.starts_with('<') => "positional".into(),
            Shape::Flag if is_required || param.spelling.contains('!') => {
                let on = flags(param, true);
                code(on.iter().take(1).chain(&flags(param, false)))
            }
            _ => code(flags(param, true)),
        };
        let (name, needed) =
            (code(path(method.params, param)), if is_required { " (required)" } else { "" });
        format!("| {name}{needed} | {spelling} | {} |\n", param.help)
    }));
    match rows.is_empty() {
        true => text + "\n",
        false => {
            text + "\n\n| Parameter | `ripstop rpc` | Meaning |\n| --- | --- | --- |\n" + &rows
        }
    }
}

#[test]
fn the_method_reference_is_current() {
    let topics = methods::topics().iter().map(|(topic, methods)| {
        format!("\n## {topic}\n{}", String::from_iter(methods.iter().map(describe)))
    });
    keep_current("methods.md", topics.collect());
}

#[test]
fn the_compatibility_page_is_current() {
    let mut text = "\n## Parameters\n\n| Method | Accepted, without effect | Refused unless off |\n| --- | --- | --- |\n".to_owned();
    for method in methods::all() {
        let ignored = names_with(method, |effect| matches!(effect, Effect::Ignored(_)));
        let refused = names_with(method, |effect| matches!(effect, Effect::Refused));
        if !ignored.is_empty() || !refused.is_empty() {
            text += &format!("| `{}` | {ignored} | {refused} |\n", method.name);
        }
    }
    text += "\n## Methods\n\n| Family | Supported | Accepted, without effect | Absent |\n| --- | --- | --- | --- |\n";
    let mut families = BTreeMap::<_, [Vec<_>; 3]>::new();
    for name in SPDK_METHODS.lines() {
        let column = methods::find(name).map_or(2, |method| usize::from(!method.has_effect));
        let mut words = name.split('_');
        let family = match (words.next().unwrap(), words.next()) {
            ("bdev", Some(kind))
                if SPDK_METHODS.contains(&format!("bdev_{kind}_create")) || kind == "nvme" =>
            {
                format!("bdev_{kind}")
            }
            (first, _) => first.to_owned(),
        };
        families.entry(family).or_default()[column].push(name);
    }
    for (family, columns) in families {
        text += &format!("| {family} | {} |\n", columns.map(code).join(" | "));
    }
    keep_current("spdk-compatibility.md", text);
}

#[test]
fn a_method_that_spdk_lacks_says_so_in_its_name() {
    for method in methods::all() {
        let is_spdks = SPDK_METHODS.lines().any(|name| name == method.name);
        assert_ne!(is_spdks, method.name.starts_with("ripstop_"), "{}", method.name);
    }
}
