//! Tags, in which every string is a template for `format!`. One that stayed as it was written would
//! make a tag that nothing ever invalidates.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::visit_mut::{self, VisitMut};
use syn::{Expr, ExprArray, ExprLit, Lit, parse_quote};

use crate::options::bare;

/// A `Vec<String>`.
pub fn list(tags: &Expr) -> TokenStream {
    let tags = match bare(tags) {
        Expr::Lit(_) => filled(&parse_quote!([#tags])),
        Expr::Array(none) if none.elems.is_empty() => return quote!(::std::vec::Vec::new()),
        tags => filled(tags),
    };
    quote!(::seawall::attribute::names(#tags))
}

/// The expression, with its templates filled in.
pub fn filled(tags: &Expr) -> TokenStream {
    let mut tags = tags.clone();
    Templates.visit_expr_mut(&mut tags);
    tags.into_token_stream()
}

struct Templates;

impl VisitMut for Templates {
    fn visit_expr_mut(&mut self, expression: &mut Expr) {
        match expression {
            Expr::Lit(ExprLit { lit: Lit::Str(text), .. }) if text.value().contains('{') => {
                *expression = parse_quote!(::std::format!(#text));
            }
            Expr::Macro(list)
                if list.mac.path.segments.last().is_some_and(|name| name.ident == "vec") =>
            {
                let elements = &list.mac.tokens;
                if let Ok(mut array) = syn::parse2::<ExprArray>(quote!([#elements])) {
                    self.visit_expr_array_mut(&mut array);
                    list.mac.tokens = array.elems.into_token_stream();
                }
            }
            _ => visit_mut::visit_expr_mut(self, expression),
        }
    }

    /// Gives the elements one type.
    fn visit_expr_array_mut(&mut self, array: &mut ExprArray) {
        for tag in &mut array.elems {
            self.visit_expr_mut(tag);
            *tag = parse_quote!(::std::string::ToString::to_string(&(#tag)));
        }
    }
}
