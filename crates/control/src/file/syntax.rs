//! JSON as people write it, and the lines that its values stand on.

use jsonc_parser::ast;
use jsonc_parser::common::Ranged;
use jsonc_parser::{CollectOptions, ParseOptions, parse_to_ast};
use serde_json::{Map, Value};

const MAX_DEPTH: usize = 32;

/// A line, and what is wrong there.
type Fault = (usize, String);

pub(super) fn parse(text: &str) -> Result<Value, Fault> {
    convert(tree(text)?, 0).map_err(|(offset, why)| (line_at(text, offset), why))
}

/// The line of the value that `field` leads to, or of the nearest one around it that exists.
pub(super) fn line_of(text: &str, field: &[String]) -> usize {
    let Ok(root) = tree(text) else { return 1 };
    let (mut node, mut offset) = (&root, root.start());
    for step in field {
        let next = match node {
            ast::Value::Object(object) => object.get(step).map(|it| (&it.value, it.start())),
            ast::Value::Array(list) => step
                .parse()
                .ok()
                .and_then(|at: usize| list.elements.get(at))
                .map(|it| (it, it.start())),
            _ => None,
        };
        let Some(next) = next else { break };
        (node, offset) = next;
    }
    line_at(text, offset)
}

fn tree(text: &str) -> Result<ast::Value<'_>, Fault> {
    let options = ParseOptions {
        allow_comments: true,
        allow_trailing_commas: true,
        allow_loose_object_property_names: false,
        allow_missing_commas: false,
        allow_single_quoted_strings: false,
        allow_hexadecimal_numbers: false,
        allow_unary_plus_numbers: false,
        allow_bare_decimal_point_numbers: false,
        allow_non_finite_numbers: false,
        allow_extended_string_escapes: false,
    };
    let parsed = parse_to_ast(text, &CollectOptions::default(), &options).map_err(|error| {
        let rest = text.get(error.range().start..).unwrap_or_default();
        let found = rest.chars().next().map_or("the end".into(), |it| format!("{it:?}"));
        (
            error.line_display(),
            format!("{}, at {found} in column {}", error.kind(), error.column_display()),
        )
    });
    parsed?.value.ok_or((1, "it is empty".into()))
}

/// A field that is given twice is refused, because either choice could switch security off.
fn convert(node: ast::Value<'_>, depth: usize) -> Result<Value, (usize, String)> {
    Ok(match node {
        _ if depth > MAX_DEPTH => {
            return Err((node.start(), format!("it nests deeper than {MAX_DEPTH}")));
        }
        ast::Value::Array(list) => {
            list.elements.into_iter().map(|it| convert(it, depth + 1)).collect::<Result<_, _>>()?
        }
        ast::Value::Object(object) => {
            let mut fields = Map::new();
            for field in object.properties {
                let (offset, name) = (field.start(), field.name.into_string());
                if fields.contains_key(&name) {
                    return Err((offset, format!("{name:?} is given twice; keep one")));
                }
                fields.insert(name, convert(field.value, depth + 1)?);
            }
            fields.into()
        }
        scalar => scalar.into(),
    })
}

fn line_at(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
}
