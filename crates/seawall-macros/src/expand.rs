//! Writes the function's new body: its own, as a future, handed to `seawall::attribute`.
//!
//! A synchronous function gets the same expansion, with a future that is ready when first polled.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Error, Expr, FnArg, Ident, Pat, Result, Type};

use crate::function::Function;
use crate::key::{key, mentions};
use crate::options::{Attribute, Batch, Given, Options};
use crate::tags;

/// What every expansion is made of. Its variables are hygienic, so the body cannot see them.
struct Pieces {
    site: Ident,
    cache: Ident,
    call: Ident,
    when: TokenStream,
    bind_cache: TokenStream,
    tags: TokenStream,
    /// The closures that come after the body, as arguments.
    closures: TokenStream,
}

pub fn expand(options: &Options, mut function: Function) -> Result<TokenStream> {
    let Options { attribute, given, .. } = options;
    let is_known = |name: &&Ident| {
        function.argument(name).is_some() || function.receiver.as_ref() == Some(name)
    };
    let mut named = given.skip.iter().chain(given.batch.as_ref().map(|batch| &batch.argument));
    if let Some(name) = named.find(|name| !is_known(name)) {
        return Err(Error::new(name.span(), format!("the function has no argument `{name}`")));
    }

    let pieces = Pieces::new(options);
    let (prepare, run) = match (attribute, &given.batch) {
        (Attribute::Cached, Some(batch)) => pieces.batch(options, &mut function, batch)?,
        (Attribute::Invalidates, _) => pieces.invalidation(options, &function)?,
        _ => pieces.single(options, &function)?,
    };

    let name = match function.is_generic_only_in(&given.skip) {
        true => {
            let own = function.item.sig.ident.to_string();
            quote!(
                ::core::concat!(::core::module_path!(), "::", #own, " at line ", ::core::line!())
            )
        }
        false => quote!(::core::any::type_name_of_val(&|| ())),
    };
    let (Function { mut item, output, .. }, site, is_shared) =
        (function, pieces.site, given.shared);
    let (blocks, learns) = (item.sig.asyncness.is_none(), given.result_tags.is_some());
    let declares = given.tags.is_some() || learns;
    let result =
        if blocks { quote!(::seawall::attribute::at_once(#run)) } else { quote!(#run.await) };
    item.block = syn::parse_quote!({
        let #site = {
            use ::seawall::attribute::Plainly as _;
            let outcome = ::seawall::attribute::Returns::<#output>::NEW.outcome();
            let traits = ::seawall::attribute::Traits { is_shared: #is_shared, blocks: #blocks, declares: #declares, learns: #learns };
            ::seawall::attribute::Site::new(outcome, #name, traits)
        };
        #prepare
        #result
    });
    Ok(item.into_token_stream())
}

impl Pieces {
    fn new(Options { attribute, cache: handle, given }: &Options) -> Self {
        let [site, cache, call] =
            ["site", "cache", "call"].map(|name| Ident::new(name, Span::mixed_site()));
        let or = |closure: &Option<Expr>, default| {
            closure.as_ref().map_or(default, ToTokens::to_token_stream)
        };
        let unless = or(&given.unless, quote!(|_| false));
        let result_tags = given
            .result_tags
            .as_ref()
            .map_or(quote!(|_| ::core::iter::empty::<u8>()), tags::filled);
        let map_err = match (attribute, &given.map_err) {
            (Attribute::Cached, map_err) => {
                or(map_err, quote!(::seawall::attribute::FromCache::from_cache))
            }
            (_, Some(map_err)) => quote!(::core::option::Option::Some(#map_err)),
            (_, None) => quote!(::core::option::Option::None::<fn(_) -> _>),
        };
        Self {
            when: or(&given.when, quote!(true)),
            bind_cache: quote_spanned!(handle.span()=> let #cache: &::seawall::Cache<_, _> = &#handle;),
            tags: match (&given.tags, &given.result_tags) {
                (None, None) => quote!(::core::option::Option::None),
                (None, Some(_)) => quote!(::core::option::Option::Some(::std::vec::Vec::new())),
                (Some(list), _) => {
                    let list = tags::list(list);
                    quote!(::core::option::Option::Some(#list))
                }
            },
            closures: quote!(#unless, #result_tags, #map_err),
            site,
            cache,
            call,
        }
    }

    /// `None` when the condition is false.
    fn prepare(&self, steps: TokenStream) -> TokenStream {
        let Self { call, when, bind_cache, .. } = self;
        quote! {
            let #call = if #when {
                #bind_cache
                ::core::option::Option::Some({ #steps })
            } else {
                ::core::option::Option::None
            };
        }
    }

    fn single(&self, options: &Options, function: &Function) -> Result<(TokenStream, TokenStream)> {
        let Self { site, cache, call, tags, closures, .. } = self;
        let (key, found) = (key(options, function)?, Ident::new("found", Span::mixed_site()));
        let is_read = options.attribute == Attribute::Cached;
        let hit = is_read.then(|| {
            quote! {
                if let ::core::option::Option::Some(#found) = #site.hit(#cache, #call) {
                    return #found;
                }
            }
        });
        let prepare = self.prepare(quote! {
            let #call = #key;
            #hit
            ::seawall::attribute::Call::new(#cache, #call, #tags)
        });
        let (method, body) =
            (if is_read { quote!(read) } else { quote!(put) }, whole_body(options, function));
        Ok((prepare, quote!(#site.#method(#call, #body, #closures))))
    }

    fn batch(
        &self,
        options: &Options,
        function: &mut Function,
        Batch { element, argument }: &Batch,
    ) -> Result<(TokenStream, TokenStream)> {
        let Self { site, cache, call, tags, closures, .. } = self;
        let (key, missing) = (key(options, function)?, Ident::new("missing", Span::mixed_site()));
        if let Some(name) =
            options.given.skip.iter().find(|name| *name == argument || *name == element)
        {
            return Err(Error::new(name.span(), "a batch's ids are always in the key"));
        }
        let parameter = function.item.sig.inputs.iter_mut().find_map(|input| match input {
            FnArg::Typed(typed) => match &mut *typed.pat {
                Pat::Ident(name) if name.ident == *argument => {
                    Some((name.mutability.take(), typed.ty.clone()))
                }
                _ => None,
            },
            FnArg::Receiver(_) => None,
        });
        let (mutability, collection) = parameter.ok_or_else(|| {
            Error::new(
                argument.span(),
                "a batch needs an argument of its own, such as `ids: &[u64]`",
            )
        })?;
        let collected =
            |into: &Type| quote!(<#into as ::core::iter::FromIterator<_>>::from_iter(#missing));
        let ids = match &*collection {
            Type::Reference(borrowed) if matches!(*borrowed.elem, Type::Slice(_)) => {
                quote!(&#missing)
            }
            Type::Reference(borrowed) => {
                let owned = collected(&borrowed.elem);
                quote!(&#owned)
            }
            owned => collected(owned),
        };
        let first = quote! {
            let #missing = #missing;
            let #mutability #argument: #collection = #ids;
        };
        let body = body(function, first, false);
        let run = quote! {
            #site.read_batch(
                #call,
                #argument.iter().collect(),
                |#element| ::seawall::Lookup::to_key(#key),
                |#[allow(unused_variables)] #element| #tags,
                |#missing| #body,
                #closures,
            )
        };
        Ok((self.prepare(quote!(::core::clone::Clone::clone(#cache))), run))
    }

    fn invalidation(
        &self,
        options: &Options,
        function: &Function,
    ) -> Result<(TokenStream, TokenStream)> {
        let Self { site, cache, call, tags, closures, .. } = self;
        let Given { keys, result_keys, result_tags, all, skip, .. } = &options.given;
        let has_target = *all
            || [keys, result_keys, result_tags, &options.given.tags]
                .iter()
                .any(|target| target.is_some());
        if let Some(name) = skip.first().filter(|_| has_target || options.given.key.is_some()) {
            return Err(Error::new(
                name.span(),
                "`skip` only shapes the default key, and this names what it invalidates",
            ));
        }
        let key = (options.given.key.is_some() || !has_target)
            .then(|| key(options, function))
            .transpose()?
            .into_iter();
        let keys = keys.iter().map(|keys| match keys {
            Expr::Path(_) | Expr::Field(_) | Expr::Reference(_) => quote!(keys((#keys).iter())),
            _ => quote!(made_keys(#keys)),
        });
        let prepare = self.prepare(quote! {
            ::seawall::attribute::Invalidation::new(#cache, #tags, #all)
                #(.keys([#key]))*
                #(.#keys)*
        });
        let result_keys = result_keys.as_ref().map_or(quote!(|_| []), ToTokens::to_token_stream);
        let body = whole_body(options, function);
        Ok((prepare, quote!(#site.invalidate(#call, #body, #result_keys, #closures))))
    }
}

/// The function's own statements, after `first`, as a future.
fn body(function: &Function, first: TokenStream, is_moved: bool) -> TokenStream {
    let (output, statements, capture) =
        (&function.output, &function.item.block.stmts, is_moved.then(|| quote!(move)));
    let block = quote!({
        if false {
            return ::seawall::attribute::typed::<#output>();
        }
        #first
        #(#statements)*
    });
    match function.item.sig.asyncness {
        Some(_) => quote!(async #capture #block),
        None => quote!(::seawall::attribute::lazily(#capture || #block)),
    }
}

/// The body takes the arguments, as it would without the attribute, unless a closure needs one after it.
fn whole_body(Options { given, .. }: &Options, function: &Function) -> TokenStream {
    let names =
        || function.arguments.iter().map(|argument| &argument.name).chain(&function.receiver);
    let result_tags = given.result_tags.as_ref().map(|tags| Expr::Verbatim(tags::filled(tags)));
    let mut closures =
        [&given.unless, &result_tags, &given.result_keys, &given.map_err].into_iter().flatten();
    body(
        function,
        TokenStream::new(),
        !closures.any(|closure| names().any(|name| mentions(closure, name))),
    )
}
