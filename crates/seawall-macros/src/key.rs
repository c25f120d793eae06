//! A call's key, and the rule that no argument is left out of it unawares.

use proc_macro2::{Spacing, Span, TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Error, Expr, ExprLit, Ident, Lit, Result};

use crate::function::Function;
use crate::options::{Attribute, Batch, Options, bare};

/// An expression for a reference to the key, in a form that looks it up without a copy.
pub fn key(options: &Options, function: &Function) -> Result<TokenStream> {
    let (given, batch) = (&options.given, options.given.batch.as_ref());
    let is_read = options.attribute == Attribute::Cached;
    let is_covered = |name: &Ident| {
        given.skip.contains(name) || given.key.as_ref().is_some_and(|key| mentions(key, name))
    };
    if let Some(own) = function
        .receiver
        .as_ref()
        .filter(|own| is_read && !is_covered(own) && !mentions(&options.cache, own))
    {
        return Err(left_out(own));
    }
    // In a batch, each element stands where the collection does.
    let element =
        |name: &Ident| batch.filter(|batch| batch.argument == *name).map(|batch| &batch.element);
    let names =
        function.arguments.iter().map(|argument| element(&argument.name).unwrap_or(&argument.name));
    let borrow = |part: &Expr| borrow(part, function, batch);

    let Some(key) = &given.key else {
        let names: Vec<_> = names.filter(|name| !given.skip.contains(name)).collect();
        if let Some(name) = names.iter().find(|name| mentions(&options.cache, name)) {
            return Err(Error::new(
                name.span(),
                format!("`{name}` holds the cache; add `skip({name})`, or give a `key`"),
            ));
        }
        let span = names.first().map_or_else(|| function.item.sig.ident.span(), |name| name.span());
        return Ok(join(
            names.into_iter().map(|name| borrow(&syn::parse_quote!(#name))).collect(),
            span,
        ));
    };
    if let Some(name) = names.into_iter().find(|name| is_read && !is_covered(name)) {
        return Err(left_out(name));
    }
    let parts: Vec<_> = match key {
        Expr::Tuple(tuple) if tuple.elems.len() > 1 => tuple.elems.iter().map(bare).collect(),
        key => vec![key],
    };
    let is_template = |part: &&&Expr| matches!(part, Expr::Lit(ExprLit { lit: Lit::Str(text), .. }) if text.value().contains('{'));
    if let Some(template) = parts.iter().find(is_template) {
        return Err(Error::new_spanned(
            template,
            "a key is not a template; use the arguments, a tuple of them, or `format!`",
        ));
    }
    Ok(join(parts.into_iter().map(borrow).collect(), key.span()))
}

fn left_out(name: &Ident) -> Error {
    let fault = format!(
        "`{name}` is not in the key, so calls that differ in it would share an entry; put it in `key`, or add `skip({name})`"
    );
    Error::new(name.span(), fault)
}

fn borrow(part: &Expr, function: &Function, batch: Option<&Batch>) -> TokenStream {
    let is_reference = |name: &Ident| {
        batch.is_some_and(|batch| batch.element == *name)
            || function.argument(name).is_some_and(|argument| argument.is_reference)
    };
    match part {
        Expr::Reference(_) => part.to_token_stream(),
        Expr::Path(path) if path.path.get_ident().is_some_and(is_reference) => quote!(&*#part),
        Expr::Path(_)
        | Expr::Field(_)
        | Expr::Lit(_)
        | Expr::Call(_)
        | Expr::MethodCall(_)
        | Expr::Macro(_) => quote_spanned!(part.span()=> &#part),
        _ => quote!(&(#part)),
    }
}

fn join(mut parts: Vec<TokenStream>, span: Span) -> TokenStream {
    match parts.len() {
        0 => quote_spanned!(span=> &()),
        1 => parts.remove(0),
        _ => quote_spanned!(span=> &::seawall::attribute::Parts((#(#parts),*))),
    }
}

/// Whether `expression` uses the variable `name`.
pub fn mentions(expression: &Expr, name: &Ident) -> bool {
    has_variable(expression.to_token_stream(), &name.unraw().to_string(), false)
}

fn has_variable(tokens: TokenStream, name: &str, is_in_macro: bool) -> bool {
    let tokens = Vec::from_iter(tokens);
    let mark = |at: Option<usize>| match tokens.get(at?) {
        Some(TokenTree::Punct(mark)) => Some((mark.as_char(), mark.spacing())),
        _ => None,
    };
    tokens.iter().enumerate().any(|(at, token)| {
        let [further, before, after] =
            [at.checked_sub(2), at.checked_sub(1), Some(at + 1)].map(mark);
        let follows = |letter| before.is_some_and(|(mark, _)| mark == letter);
        let is_doubled = |letter| further == Some((letter, Spacing::Joint));
        match token {
            TokenTree::Group(group) => {
                has_variable(group.stream(), name, is_in_macro || follows('!'))
            }
            // Not a field, a method or a part of a path.
            TokenTree::Ident(word) => {
                word.unraw() == name
                    && (!follows('.') || is_doubled('.'))
                    && !(follows(':') && is_doubled(':'))
                    && after.is_none_or(|(mark, _)| mark != ':')
            }
            TokenTree::Literal(text) => {
                let text = text.to_string().replace("{{", "");
                is_in_macro && ['}', ':'].iter().any(|end| text.contains(&format!("{{{name}{end}")))
            }
            TokenTree::Punct(_) => false,
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn uses_id(expression: &str) -> bool {
        mentions(&syn::parse_str(expression).unwrap(), &Ident::new("id", Span::call_site()))
    }

    #[test]
    fn a_variable_is_seen_wherever_it_is_used() {
        let uses =
            ["id", "(a, id.0)", "0..id", "Page { id }", "Page { n: id }", "format!(\"{id:>4}\")"];
        uses.iter().for_each(|expression| assert!(uses_id(expression), "{expression}"));
    }

    #[test]
    fn the_same_word_as_a_field_a_path_or_text_is_no_use_of_it() {
        let others = [
            "user.id",
            "user.id()",
            "Page { id: n }",
            "ids::id()",
            "\"{id}\"",
            "format!(\"{{id}}\")",
        ];
        others.iter().for_each(|expression| assert!(!uses_id(expression), "{expression}"));
    }
}
