//! The kinds of value. Any may be written as a string, so that it can come from the environment.

use std::borrow::Cow;
use std::env::{self, VarError};
use std::time::Duration;

use bytesize::ByteSize;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use toml::de::DeValue;

use super::table::{plain, suggest};

type Parsed<T> = Result<T, String>;

/// Replaces each `${NAME}` or `${NAME:-default}`. `fit` is told what comes before and after one.
fn expand(template: &str, fit: impl Fn(&str, String, &str) -> String) -> Parsed<String> {
    if template
        .split('$')
        .skip(1)
        .any(|rest| rest.starts_with(|letter: char| letter.is_ascii_uppercase()))
    {
        return Err(
            "has a `$NAME`; write `${NAME}` for a variable, or `%24` for a `$` in a URL".into()
        );
    }
    let (mut text, mut rest) = (String::new(), template);
    while let Some((before, variable)) = rest.split_once("${") {
        let is_name = |name: &str| {
            !name.is_empty()
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        };
        let malformed = || String::from("has a `${` that is not `${NAME}` or `${NAME:-default}`");
        let (variable, after) = variable.split_once('}').ok_or_else(malformed)?;
        let (name, default) = variable
            .split_once(":-")
            .map_or((variable, None), |(name, default)| (name, Some(default)));
        if !is_name(name) || variable.contains("${") {
            return Err(malformed());
        }
        let value = match (env::var(name), default) {
            (Ok(value), Some(default)) if value.is_empty() => default.into(),
            (Ok(value), _) => value,
            (Err(VarError::NotPresent), Some(default)) => default.into(),
            (Err(VarError::NotPresent), None) => {
                return Err(format!("needs the environment variable {name}, which is not set"));
            }
            (Err(VarError::NotUnicode(_)), _) => {
                return Err(format!("needs the environment variable {name} to be UTF-8"));
            }
        };
        text += before;
        text += &fit(&text, value, after);
        rest = after;
    }
    Ok(text + rest)
}

fn scalar<'v>(value: &'v DeValue<'_>, expected: &str) -> Parsed<Cow<'v, str>> {
    Ok(match value {
        DeValue::String(text) => expand(text, |_, value, _| value)?.trim().to_owned().into(),
        DeValue::Integer(number) if number.radix() == 10 => number.as_str().into(),
        DeValue::Float(number) => number.as_str().into(),
        DeValue::Boolean(truth) => truth.to_string().into(),
        _ => return Err(format!("takes {expected}")),
    })
}

fn parse<T>(
    value: &DeValue<'_>,
    expected: &str,
    parse: impl FnOnce(&str) -> Option<T>,
) -> Parsed<T> {
    parse(&scalar(value, expected)?).ok_or_else(|| format!("takes {expected}"))
}

/// Anything but nothing.
pub fn text(value: &DeValue<'_>) -> Parsed<String> {
    parse(value, "some text", |text| Some(text.to_owned()).filter(|text| !text.is_empty()))
}

/// Text in which every character counts, and a `$` is a variable's only before a `{`.
pub fn secret(value: &DeValue<'_>) -> Parsed<String> {
    let text = value.as_str().ok_or("takes some text, in quotes")?;
    let text = if text.contains("${") { expand(text, |_, value, _| value)? } else { text.into() };
    Some(text).filter(|text| !text.is_empty()).ok_or("is empty".into())
}

/// The URL of a server of the remote tier.
pub fn url(value: &DeValue<'_>) -> Parsed<String> {
    let url = any_url(value, "redis://127.0.0.1:6379")?;
    crate::open(&url).map_err(|fault| format!("cannot be used: {fault}"))?;
    Ok(url)
}

/// A variable in a user name, a password or an option is percent-encoded, so it can hold anything.
pub fn any_url(value: &DeValue<'_>, example: &str) -> Parsed<String> {
    let fit = |before: &str, value: String, after: &str| {
        let is_credential = before.contains("://") && !before.contains('@') && after.contains('@');
        let is_option = before.contains('?') && before.ends_with('=');
        if is_credential || is_option {
            utf8_percent_encode(&value, NON_ALPHANUMERIC).collect()
        } else {
            value
        }
    };
    expand(value.as_str().ok_or(format!("takes a URL, such as {example:?}"))?, fit)
}

/// A list, or one item alone.
pub fn list<T>(value: &DeValue<'_>, item: impl Fn(&DeValue<'_>) -> Parsed<T>) -> Parsed<Vec<T>> {
    match value.as_array() {
        Some(items) => items.iter().map(|one| item(one.get_ref())).collect(),
        None => Ok(vec![item(value)?]),
    }
}

/// A whole number.
pub fn count<T: std::str::FromStr>(value: &DeValue<'_>) -> Parsed<T> {
    parse(value, "a whole number in its range, such as 100_000", |text| {
        text.replace('_', "").parse().ok()
    })
}

/// A number, or a percentage.
pub fn fraction(value: &DeValue<'_>) -> Parsed<f32> {
    parse(value, "a fraction, such as 0.1", |text| match text.strip_suffix('%') {
        Some(percent) => Some(percent.trim().parse::<f32>().ok()? / 100.0),
        None => text.parse().ok(),
    })
}

/// `true` or `false`.
pub fn truth(value: &DeValue<'_>) -> Parsed<bool> {
    parse(value, "true or false", |text| text.to_lowercase().parse().ok())
}

/// A size.
pub fn bytes(value: &DeValue<'_>) -> Parsed<usize> {
    parse(value, "a size, such as \"64 MiB\"", |text| {
        let is_bare_fraction = text.contains('.') && !text.contains(char::is_alphabetic);
        text.replace('_', "")
            .parse::<ByteSize>()
            .ok()
            .filter(|_| !is_bare_fraction)?
            .as_u64()
            .try_into()
            .ok()
    })
}

/// A time with its unit, or `forever`.
pub fn duration(value: &DeValue<'_>) -> Parsed<Duration> {
    let expected =
        "a time with its unit, such as \"250ms\", \"30s\", \"5m\" or \"2h\", or \"forever\"";
    let text = scalar(value, expected)?;
    // To one reader that is minutes, and to another months.
    if text.split(|letter: char| !letter.is_alphabetic()).any(|unit| unit == "M") {
        return Err("has the unit `M`, which is ambiguous; write `m` or `months`".into());
    }
    match &*text.to_lowercase() {
        "forever" => Ok(Duration::MAX),
        "0" => Err(format!("takes {expected}")),
        text => humantime::parse_duration(text).map_err(|_| format!("takes {expected}")),
    }
}

/// A time, or `false` for none.
pub fn period(value: &DeValue<'_>) -> Parsed<Option<Duration>> {
    if truth(value) == Ok(false) { Ok(None) } else { duration(value).map(Some) }
}

/// `[failures, loads]`.
pub fn pair(value: &DeValue<'_>) -> Parsed<(u32, u32)> {
    match value.as_array().map(|array| &array[..]) {
        Some([first, second]) => Ok((count(first.get_ref())?, count(second.get_ref())?)),
        _ => Err("takes two numbers, such as [10, 20]".into()),
    }
}

/// One of some words.
pub fn choice<T: Copy>(value: &DeValue<'_>, choices: &[(&str, T)]) -> Parsed<T> {
    let (word, words) =
        (plain(&text(value)?), Vec::from_iter(choices.iter().map(|(word, _)| *word)));
    let chosen = choices.iter().find(|(choice, _)| *choice == word).map(|(_, chosen)| *chosen);
    chosen.ok_or_else(|| format!("has no such value; {}", suggest(&word, &words)))
}

/// The name of one of the file's `[kind.NAME]` sections.
pub fn declared(value: &DeValue<'_>, kind: &str, names: &[&str]) -> Parsed<String> {
    match text(value)? {
        name if names.contains(&&*name) => Ok(name),
        _ if names.is_empty() => {
            Err(format!("must name a section [{kind}.NAME], and there is none"))
        }
        name => Err(format!("must name a section [{kind}.NAME]; {}", suggest(&name, names))),
    }
}
