//! The attributes of the `seawall` crate, which re-exports them. They check a function's signature,
//! and expand to calls of that crate. docs/attributes.md is their manual.

mod expand;
mod function;
mod key;
mod options;
mod tags;

use proc_macro::TokenStream;
use quote::quote;

use self::function::Function;
use self::options::{Attribute, Options};

/// Reads a function's result through a cache. The body runs only as the key's one load.
///
/// | Option | Meaning |
/// |---|---|
/// | `cache = EXPR` | The cache, such as `self.articles` |
/// | `key = EXPR` | The key. By default it is the arguments, in order |
/// | `skip(a, b)` | The arguments that are not in the key |
/// | `tags = ["news:{id}"]` | The entry's tags |
/// | `result_tags = \|value\| …` | More tags, from the value |
/// | `when = EXPR` | If false, the function runs without the cache |
/// | `unless = \|result\| …` | If true, the result is not cached |
/// | `map_err = f` | Turns a `seawall::Error<E>` into an `E`, in place of `From` |
/// | `batch = id in ids` | The function takes many ids, and its body gets only the missing ones |
/// | `shared` | Other functions are meant to use the same entries |
///
/// It returns `V` or `Arc<V>`, perhaps in an `Option`, perhaps in a `Result`.
#[proc_macro_attribute]
pub fn cached(options: TokenStream, function: TokenStream) -> TokenStream {
    apply(Attribute::Cached, options, function)
}

/// Writes through: runs a function that changes a row, and caches the row that it returns. If another
/// write comes between, or the function fails, the key is invalidated instead.
///
/// It takes `cache`, `key`, `skip`, `tags`, `result_tags`, `when` and `unless` as
/// [`macro@cached`] does. A remote tier that is out of reach fails the function only if it has a
/// `map_err`.
#[proc_macro_attribute]
pub fn cache_put(options: TokenStream, function: TokenStream) -> TokenStream {
    apply(Attribute::Put, options, function)
}

/// Invalidates after a function returns anything but an `Err`, and also if it is cancelled or panics.
/// Stack one for each cache.
///
/// | Option | Meaning |
/// |---|---|
/// | `cache = EXPR` | The cache |
/// | `key = EXPR`, `keys = EXPR` | One key, or a collection. With no target, the arguments that are not in `skip(…)` |
/// | `tags = ["author:{id}"]` | Tags, in every cache of the instance |
/// | `all` | The whole cache |
/// | `result_keys = \|result\| …`, `result_tags = \|result\| …` | Those that only the result tells |
/// | `when = EXPR`, `unless = \|result\| …` | Conditions, before and after the call |
/// | `map_err = f` | Fails the function if the invalidation is only queued |
#[proc_macro_attribute]
pub fn invalidates(options: TokenStream, function: TokenStream) -> TokenStream {
    apply(Attribute::Invalidates, options, function)
}

fn apply(attribute: Attribute, options: TokenStream, item: TokenStream) -> TokenStream {
    let expand = || {
        let options = Options::parse(attribute, options.into())?;
        expand::expand(&options, Function::parse(attribute, item.clone().into())?)
    };
    // The item stays beside an error, so that its callers add none of their own.
    let expanded = expand().unwrap_or_else(|error| {
        let (error, item) = (error.into_compile_error(), proc_macro2::TokenStream::from(item));
        quote!(#error #item)
    });
    expanded.into()
}
