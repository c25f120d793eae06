//! What is written inside an attribute.

use proc_macro2::{Span, TokenStream};
use syn::ext::IdentExt;
use syn::parse::{ParseStream, Parser};
use syn::punctuated::Punctuated;
use syn::{Error, Expr, Ident, Result, Token, parenthesized};

#[derive(Clone, Copy, PartialEq)]
pub enum Attribute {
    Cached,
    Put,
    Invalidates,
}

/// Options that every attribute takes.
const COMMON: [&str; 8] =
    ["cache", "key", "skip", "tags", "result_tags", "when", "unless", "map_err"];

/// What other libraries call the options.
const ELSEWHERE: [(&str, &str); 7] = [
    ("condition", "when"),
    ("all_entries", "all"),
    ("convert", "key"),
    ("name", "cache"),
    ("ignore", "skip"),
    ("if", "when"),
    ("clear", "all"),
];

impl Attribute {
    pub fn name(self) -> &'static str {
        match self {
            Self::Cached => "#[cached]",
            Self::Put => "#[cache_put]",
            Self::Invalidates => "#[invalidates]",
        }
    }

    fn options(self) -> Vec<&'static str> {
        let own: &[_] = match self {
            Self::Cached => &["batch", "shared"],
            Self::Put => &[],
            Self::Invalidates => &["keys", "result_keys", "all"],
        };
        [&COMMON, own].concat()
    }

    fn unknown(self, name: &Ident) -> Error {
        let (word, options) = (name.to_string(), self.options());
        let renamed = ELSEWHERE.iter().find(|(other, own)| *other == word && options.contains(own));
        let distance = |option: &&str| strsim::osa_distance(&word, option);
        let nearest = options
            .iter()
            .copied()
            .min_by_key(distance)
            .filter(|near| distance(near) <= word.len() / 3);
        let remedy = match renamed.map(|(_, own)| *own).or(nearest) {
            Some(option) => format!("did you mean `{option}`?"),
            None if matches!(&*word, "ttl" | "time" | "size" | "capacity") => {
                "set that where the cache is built, or in seawall.toml".into()
            }
            None => format!("it takes `{}`", options.join("`, `")),
        };
        Error::new(name.span(), format!("{} has no option `{word}`; {remedy}", self.name()))
    }
}

/// `batch = element in argument`.
pub struct Batch {
    pub element: Ident,
    pub argument: Ident,
}

pub struct Options {
    pub attribute: Attribute,
    pub cache: Expr,
    pub given: Given,
}

#[derive(Default)]
pub struct Given {
    cache: Option<Expr>,
    pub key: Option<Expr>,
    pub keys: Option<Expr>,
    pub skip: Vec<Ident>,
    pub tags: Option<Expr>,
    pub result_keys: Option<Expr>,
    pub result_tags: Option<Expr>,
    pub when: Option<Expr>,
    pub unless: Option<Expr>,
    pub map_err: Option<Expr>,
    pub batch: Option<Batch>,
    pub all: bool,
    pub shared: bool,
}

impl Options {
    pub fn parse(attribute: Attribute, tokens: TokenStream) -> Result<Self> {
        let (mut given, mut seen) = (Given::default(), Vec::new());
        let parse = |input: ParseStream<'_>| {
            while !input.is_empty() {
                let name = Ident::parse_any(input)?;
                if !attribute.options().contains(&&*name.to_string()) {
                    return Err(attribute.unknown(&name));
                }
                if seen.contains(&name) {
                    return Err(Error::new(name.span(), format!("`{name}` is given twice")));
                }
                given.parse_one(&name, input)?;
                seen.push(name);
                if !input.is_empty() {
                    input.parse::<Token![,]>()?;
                }
            }
            Ok(())
        };
        parse.parse2(tokens)?;
        let missing =
            || format!("{} needs a cache, as in `cache = self.articles`", attribute.name());
        let cache = given.cache.take().ok_or_else(|| Error::new(Span::call_site(), missing()))?;
        Ok(Self { attribute, cache, given })
    }
}

impl Given {
    fn parse_one(&mut self, name: &Ident, input: ParseStream<'_>) -> Result<()> {
        let expected = |form: &str| Error::new(name.span(), format!("write `{form}`"));
        let word = name.to_string();
        let slot = match &*word {
            "all" | "shared" if input.is_empty() || input.peek(Token![,]) => {
                *if word == "all" { &mut self.all } else { &mut self.shared } = true;
                return Ok(());
            }
            "all" | "shared" => {
                return Err(Error::new(name.span(), format!("`{word}` takes no value")));
            }
            "skip" if input.peek(syn::token::Paren) => {
                let names;
                parenthesized!(names in input);
                self.skip.extend(Punctuated::<_, Token![,]>::parse_terminated_with(
                    &names,
                    Ident::parse_any,
                )?);
                return Ok(());
            }
            "skip" => return Err(expected("skip(first, second)")),
            "batch" => {
                self.batch = Some(Batch::parse(input).map_err(|_| expected("batch = id in ids"))?);
                return Ok(());
            }
            "cache" => &mut self.cache,
            "key" => &mut self.key,
            "keys" => &mut self.keys,
            "tags" => &mut self.tags,
            "result_keys" => &mut self.result_keys,
            "result_tags" => &mut self.result_tags,
            "when" => &mut self.when,
            "unless" => &mut self.unless,
            _ => &mut self.map_err,
        };
        input.parse::<Token![=]>().map_err(|_| expected(&format!("{word} = …")))?;
        let value = bare(&input.parse()?).clone();
        let remedy = match (&*word, &value) {
            ("cache", Expr::Lit(_)) => {
                "`cache` takes a handle, such as `self.articles`, and not a name"
            }
            ("key" | "keys", Expr::Closure(_)) => {
                "the key must be known before the call; for one in the result, use `#[invalidates(result_keys = …)]`"
            }
            ("when", Expr::Closure(_)) => {
                "`when` is an expression over the arguments; `unless` takes a closure over the result"
            }
            ("unless" | "result_keys" | "result_tags", value)
                if !matches!(value, Expr::Closure(_) | Expr::Path(_)) =>
            {
                "this takes a closure over the result, as in `|result| …`"
            }
            _ => {
                *slot = Some(value);
                return Ok(());
            }
        };
        Err(Error::new_spanned(value, remedy))
    }
}

/// Without the invisible brackets that `macro_rules` puts round an expression.
pub fn bare(expression: &Expr) -> &Expr {
    if let Expr::Group(group) = expression { bare(&group.expr) } else { expression }
}

impl Batch {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        input.parse::<Token![=]>()?;
        let element = input.parse()?;
        input.parse::<Token![in]>()?;
        Ok(Self { element, argument: input.parse()? })
    }
}
