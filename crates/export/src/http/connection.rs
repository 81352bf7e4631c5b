//! Chooses how to reach an endpoint, and explains why a connection failed.

use hyper_util::client::proxy::matcher::Matcher;
use ureq::http::Uri;
use ureq::tls::TlsConfig;

use super::Endpoint;

/// A pool of connections to one endpoint.
#[derive(Clone)]
pub(super) struct Connections {
    pub(super) agent: ureq::Agent,
    /// The variable that names the proxy, if one is used.
    pub(super) proxy_variable: Option<&'static str>,
}

impl Endpoint {
    /// Returns the connections, or why there can be none.
    pub(super) fn connections(&self) -> Result<&Connections, &String> {
        self.connections.get_or_init(|| self.new_connections()).as_ref()
    }

    /// Breaks off any request that is under way, and makes later ones fail.
    #[doc(hidden)]
    pub fn close(&self) {
        if let Ok(connections) = self.connections() {
            connections.agent.clone().shutdown();
        }
    }

    fn new_connections(&self) -> Result<Connections, String> {
        let chosen = choose_proxy(&self.uri, |name| std::env::var(name).ok());
        let proxy = chosen.as_ref().map(|(name, url)| {
            // The URL may hold a password, so the error doesn't quote it.
            ureq::Proxy::new(url)
                .map_err(|_| format!("{name} is not a proxy's URL, such as http://proxy:3128"))
        });
        let config = ureq::Agent::config_builder()
            .proxy(proxy.transpose()?)
            .timeout_global(Some(self.timeout))
            .http_status_as_error(false)
            // A redirect could send the headers, which may be secret, to another host.
            .max_redirects(0)
            .user_agent(concat!("ringtap/", env!("CARGO_PKG_VERSION")))
            .tls_config(TlsConfig::builder().root_certs(self.roots.clone()).build());
        Ok(Connections {
            agent: config.build().into(),
            proxy_variable: chosen.map(|(name, _)| name),
        })
    }
}

/// Returns the name and value of the variable that gives the proxy for `uri`, by curl's rules.
fn choose_proxy(
    uri: &Uri,
    lookup: impl Fn(&str) -> Option<String>,
) -> Option<(&'static str, String)> {
    let first_set = |names: &[&'static str]| {
        let mut values =
            names.iter().filter_map(|&name| Some((name, lookup(name)?.trim().to_owned())));
        values.find(|(_, value)| !value.is_empty())
    };
    let for_scheme: &[_] = match uri.scheme_str() {
        Some("https") => &["https_proxy", "HTTPS_PROXY"],
        // A web server gives a CGI program its client's `Proxy` header as `HTTP_PROXY`.
        _ if lookup("REQUEST_METHOD").is_some() => &["http_proxy"],
        _ => &["http_proxy", "HTTP_PROXY"],
    };
    let proxy = first_set(for_scheme).or_else(|| first_set(&["all_proxy", "ALL_PROXY"]))?;
    let (_, exempt) = first_set(&["no_proxy", "NO_PROXY"]).unwrap_or_default();
    // The matcher judges only the exemptions, because it would pass over a bad URL in silence. It
    // applies `*` to names and not to addresses.
    let matcher = Matcher::builder().all("http://proxy").no(&exempt).build_lossy();
    (exempt != "*" && matcher.intercept(uri).is_some()).then_some(proxy)
}

/// Returns the fix for a common error in a server's certificate.
///
/// It goes by the error's text, because rustls has no variant for the first of these errors.
pub(super) fn certificate_advice(error: &str) -> Option<String> {
    const REMAKE: &str = "make it again with `openssl req -x509 -addext basicConstraints=CA:FALSE \
        -addext subjectAltName=DNS:HOST` (or IP:ADDRESS) and your other options";
    const TRUST: &str = "name its PEM file, or its authority's, in OTEL_EXPORTER_OTLP_CERTIFICATE";
    if error.contains("CaUsedAsEndEntity") {
        Some(format!("the server's certificate is marked as an authority's; {REMAKE}, and {TRUST}"))
    } else if error.contains("not valid for name") {
        Some(format!("the server's certificate must list the URL's host; {REMAKE}"))
    } else if error.contains("UnknownIssuer") {
        Some(format!("the server's certificate is not trusted; {TRUST}"))
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(url: &str, variables: &[(&str, &str)]) -> Option<&'static str> {
        let lookup = |name: &str| {
            variables.iter().find(|(set, _)| *set == name).map(|(_, value)| value.to_string())
        };
        choose_proxy(&url.parse().unwrap(), lookup).map(|(name, _)| name)
    }

    #[test]
    fn the_scheme_chooses_the_variable_and_lower_case_comes_first() {
        for (url, order, other) in [
            ("http://a", ["http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"], "https_proxy"),
            ("https://a", ["https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"], "http_proxy"),
        ] {
            let mut variables = Vec::from_iter(order.map(|name| (name, "proxy:1")));
            variables.push((other, "proxy:1"));
            for (index, name) in order.into_iter().enumerate() {
                assert_eq!(chosen(url, &variables), Some(name));
                variables[index].1 = "";
            }
            assert_eq!(chosen(url, &variables), None);
        }
        assert_eq!(chosen("http://a", &[("HTTP_PROXY", "p"), ("REQUEST_METHOD", "GET")]), None);
    }

    #[test]
    fn no_proxy_takes_names_addresses_and_ranges() {
        let list = "localhost , .svc,  Example.com,10.0.0.0/8, fd00::/8 ,::1";
        for (host, exempt, is_direct) in [
            ("localhost:4318", list, true),
            ("otel.ns.svc", list, true),
            ("example.com", list, true),
            ("a.example.com", list, true),
            ("notexample.com", list, false),
            ("10.200.3.4:4318", list, true),
            ("11.0.0.1", list, false),
            ("[fd12::5]:4318", list, true),
            ("[::1]", list, true),
            ("[::2]", list, false),
            ("a", "*", true),
            ("11.0.0.1", "*", true),
        ] {
            for name in ["no_proxy", "NO_PROXY"] {
                let proxy =
                    chosen(&format!("http://{host}"), &[("all_proxy", "p"), (name, exempt)]);
                assert_eq!(proxy.is_none(), is_direct, "{host}");
            }
        }
    }
}
