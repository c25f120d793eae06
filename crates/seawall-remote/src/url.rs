//! Takes a store's URL apart.
//!
//! In a mistyped URL any part may be a piece of a password, so no error quotes one, and nothing
//! here is `Debug`. The `url` crate reads only the hosts: it has no place for a list of them, and
//! would take the start of a password with a `/` in it for a host.

use percent_encoding::percent_decode_str;
use url::Host;

use crate::dial::Address;
use crate::fault::Fault;

/// What follows a URL's `://`.
pub(crate) struct Url<'u> {
    pub credentials: Option<Credentials>,
    hosts: &'u str,
    path: &'u str,
    /// Those that nothing has taken yet.
    options: Vec<(&'u str, String)>,
}

/// What a server is logged in to with.
#[derive(Clone, PartialEq, Eq)]
pub struct Credentials {
    /// `None` is Redis's default user.
    pub user: Option<String>,
    /// Never to be logged.
    pub password: String,
}

impl<'u> Url<'u> {
    pub fn parse(text: &'u str) -> Result<Self, Fault> {
        let (authority, rest) = text.split_at(text.find(['/', '?']).unwrap_or(text.len()));
        let (user_info, hosts) = authority.split_once('@').unwrap_or(("", authority));
        if text.contains('#') || hosts.contains('@') || rest.contains('@') {
            return Err(Fault::config(
                "the URL has a stray @, /, ? or #: percent-encode those in a password or an \
                 option, as %40, %2F, %3F and %23",
            ));
        }
        let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
        Ok(Self { credentials: credentials(user_info)?, hosts, path, options: options(query)? })
    }

    /// At least one.
    pub fn hosts(&self, default_port: u16) -> Result<Vec<Address>, Fault> {
        self.hosts.split(',').map(|host| address(host.trim(), default_port)).collect()
    }

    /// The path, as that of a Unix socket.
    pub fn socket(&self) -> Result<Address, Fault> {
        let path = self.path.trim_end_matches('/');
        if !self.hosts.is_empty() || path.is_empty() {
            return Err(Fault::config(
                "a Unix socket's URL takes an absolute path and no host, as in \
                 redis+unix:///run/redis.sock",
            ));
        }
        decode(path).map(Address::Unix)
    }

    /// The parts of the path.
    pub fn segments(&self) -> Result<Vec<String>, Fault> {
        self.path.split('/').filter(|segment| !segment.is_empty()).map(decode).collect()
    }

    pub fn take(&mut self, option: &str) -> Option<String> {
        let at = self.options.iter().position(|(name, _)| *name == option)?;
        Some(self.options.remove(at).1)
    }

    /// Refuses the options that were not taken.
    pub fn finish(&self, known: &str) -> Result<(), Fault> {
        if self.options.is_empty() {
            return Ok(());
        }
        Err(Fault::config(format!(
            "the URL has an option that its scheme does not take: the options are {known}"
        )))
    }
}

fn credentials(user_info: &str) -> Result<Option<Credentials>, Fault> {
    // A template with its variables unset leaves a lone colon.
    if matches!(user_info, "" | ":") {
        return Ok(None);
    }
    let (user, password) = user_info.split_once(':').ok_or_else(|| {
        Fault::config("the URL has no colon before its @: write user:password@ or :password@")
    })?;
    let user = Some(decode(user)?).filter(|user| !user.is_empty());
    Ok(Some(Credentials { user, password: decode(password)? }))
}

/// Not as a form is decoded, which would turn a password's `+` into a space.
fn options(query: &str) -> Result<Vec<(&str, String)>, Fault> {
    let mut options = Vec::new();
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let Some((name, value)) = pair.split_once('=').filter(|(_, value)| !value.is_empty())
        else {
            return Err(Fault::config(
                "the URL has an option with no value: write name=value, and percent-encode a \
                 value's & as %26",
            ));
        };
        if options.iter().any(|(earlier, _)| *earlier == name) {
            return Err(Fault::config("the URL gives an option twice: keep one"));
        }
        options.push((name, decode(value)?));
    }
    Ok(options)
}

fn address(text: &str, default_port: u16) -> Result<Address, Fault> {
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) if !text.ends_with(']') => (host, port.parse().ok()),
        _ => (text, Some(default_port)),
    };
    let host = match Host::parse(host) {
        Ok(Host::Ipv6(ip)) => ip.to_string(),
        Ok(host) => host.to_string(),
        Err(_) => {
            return Err(Fault::config(
                "the URL's host is missing or malformed: write a name, an IPv4 address, or an \
                 IPv6 address in brackets",
            ));
        }
    };
    match port {
        Some(port @ 1..) => Ok(Address::Tcp { host, port }),
        _ => Err(Fault::config(
            "the URL's port is not a number from 1 to 65535: write host:port, after \
             user:password@ if there is a password",
        )),
    }
}

fn decode(text: &str) -> Result<String, Fault> {
    let decoded = percent_decode_str(text).decode_utf8().map_err(|_| {
        Fault::config("the URL's percent-encoding is not of UTF-8: write a literal % as %25")
    })?;
    Ok(decoded.into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_and_options_are_percent_decoded_and_keep_a_plus() {
        let mut url = Url::parse("a%20b:p%40%2F:+,@host?secret=x+%26=").unwrap();
        assert_eq!(url.take("secret").as_deref(), Some("x+&="));
        let Credentials { user, password } = url.credentials.unwrap();
        assert_eq!((user.as_deref(), password.as_str()), (Some("a b"), "p@/:+,"));
    }

    #[test]
    fn empty_credentials_are_none() {
        assert!(Url::parse(":@host").unwrap().credentials.is_none());
    }

    #[test]
    fn each_host_of_a_list_has_its_own_port() {
        let hosts = Url::parse("Cache_1,10.0.0.2:7,[::1],[::2]:8/").unwrap().hosts(5).unwrap();
        let names: Vec<_> = hosts.iter().map(Address::to_string).collect();
        assert_eq!(names, ["cache_1:5", "10.0.0.2:7", "[::1]:5", "[::2]:8"]);
    }
}
