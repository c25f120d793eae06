//! The function that an attribute is on.

use proc_macro2::{Span, TokenStream};
use syn::visit::{self, Visit};
use syn::{Error, FnArg, Ident, ItemFn, Pat, PatIdent, Result, ReturnType, Type, parse_quote};

use crate::options::Attribute;

pub struct Function {
    pub item: ItemFn,
    pub output: Type,
    pub receiver: Option<Ident>,
    /// Every name that the parameters bind, in order.
    pub arguments: Vec<Argument>,
}

pub struct Argument {
    pub name: Ident,
    pub is_reference: bool,
}

impl Function {
    pub fn parse(attribute: Attribute, tokens: TokenStream) -> Result<Self> {
        let name = attribute.name();
        let item: ItemFn = syn::parse2(tokens).map_err(|_| {
            Error::new(
                Span::call_site(),
                format!("{name} goes on a function or a method that has a body"),
            )
        })?;
        if let Some(constness) = item.sig.constness {
            return Err(Error::new(constness.span, format!("{name} cannot go on a `const fn`")));
        }
        let output = match &item.sig.output {
            ReturnType::Type(_, output) => (**output).clone(),
            ReturnType::Default if attribute == Attribute::Invalidates => parse_quote!(()),
            ReturnType::Default => {
                return Err(Error::new(
                    item.sig.ident.span(),
                    "this function returns nothing to cache",
                ));
            }
        };
        let mut opaque = Opaque(None);
        opaque.visit_type(&output);
        if let Some(error) = opaque.0 {
            return Err(error);
        }

        let (mut receiver, mut bindings) = (None, Bindings(Vec::new()));
        for input in &item.sig.inputs {
            match input {
                FnArg::Receiver(own) => receiver = Some(Ident::new("self", own.self_token.span)),
                FnArg::Typed(typed) => match &*typed.pat {
                    Pat::Ident(plain) if plain.by_ref.is_none() => {
                        bindings.0.push(Argument {
                            name: plain.ident.clone(),
                            is_reference: is_reference(&typed.ty),
                        });
                    }
                    pattern => bindings.visit_pat(pattern),
                },
            }
        }
        Ok(Self { item, output, receiver, arguments: bindings.0 })
    }

    /// Whether it is generic in nothing but the types of the arguments in `skip`, such as a pool or a
    /// transaction. Its instances are then one function as far as the cache goes.
    pub fn is_generic_only_in(&self, skip: &[Ident]) -> bool {
        let (signature, mut skipped, mut others) =
            (&self.item.sig, Words::default(), Words::default());
        others.visit_type(&self.output);
        for input in &signature.inputs {
            if let FnArg::Typed(typed) = input {
                let is_skipped =
                    matches!(&*typed.pat, Pat::Ident(name) if skip.contains(&name.ident));
                if is_skipped { &mut skipped } else { &mut others }.visit_type(&typed.ty);
            }
        }
        let is_skipped =
            |name: &Ident| skipped.names.contains(name) && !others.names.contains(name);
        let mut parameters = signature.generics.type_params().peekable();
        (parameters.peek().is_some() || skipped.has_impl)
            && parameters.all(|parameter| is_skipped(&parameter.ident))
            && !others.has_impl
            && signature.generics.const_params().next().is_none()
    }

    pub fn argument(&self, name: &Ident) -> Option<&Argument> {
        self.arguments.iter().find(|argument| argument.name == *name)
    }
}

fn is_reference(of: &Type) -> bool {
    match of {
        Type::Group(inner) => is_reference(&inner.elem),
        Type::Paren(inner) => is_reference(&inner.elem),
        _ => matches!(of, Type::Reference(_)),
    }
}

#[derive(Default)]
struct Words {
    names: Vec<Ident>,
    has_impl: bool,
}

impl Visit<'_> for Words {
    fn visit_ident(&mut self, name: &Ident) {
        self.names.push(name.clone());
    }

    fn visit_type_impl_trait(&mut self, opaque: &syn::TypeImplTrait) {
        self.has_impl = true;
        visit::visit_type_impl_trait(self, opaque);
    }
}

struct Bindings(Vec<Argument>);

impl Visit<'_> for Bindings {
    fn visit_pat_ident(&mut self, binding: &PatIdent) {
        self.0
            .push(Argument { name: binding.ident.clone(), is_reference: binding.by_ref.is_some() });
    }
}

/// Finds a return type that hides whether the work is done, or how it went.
struct Opaque(Option<Error>);

impl Visit<'_> for Opaque {
    fn visit_ident(&mut self, name: &Ident) {
        if ["Future", "BoxFuture", "LocalBoxFuture"].iter().any(|future| name == future) {
            let remedy = "write this as an `async fn`; under `#[async_trait]`, move its body to an inherent method";
            self.0 = Some(Error::new(name.span(), remedy));
        }
    }

    fn visit_type_impl_trait(&mut self, opaque: &syn::TypeImplTrait) {
        self.0 = Some(Error::new_spanned(opaque, "name the type that the function returns"));
        visit::visit_type_impl_trait(self, opaque);
    }
}
