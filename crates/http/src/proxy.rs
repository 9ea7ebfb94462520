//! Chooses a proxy from the environment, by curl's rules.
//!
//! ureq's own choice ignores the URL's scheme. With only `HTTPS_PROXY` set, it would send a request
//! for a local `http://` server to the proxy.

use std::net::IpAddr;

use ipnet::IpNet;
use ureq::Proxy;
use ureq::http::Uri;

/// The proxy that `HTTPS_PROXY`, `HTTP_PROXY` or `ALL_PROXY` names for `url`, unless `NO_PROXY`
/// exempts its host. The variables' names may also be in lower case.
pub fn proxy(url: &Uri) -> Option<Proxy> {
    choose(url, |name| std::env::var(name).ok())
}

fn choose(url: &Uri, variable: impl Fn(&str) -> Option<String>) -> Option<Proxy> {
    let variable = |prefix: &str| {
        let name = format!("{prefix}_proxy");
        let mut values = [name.to_uppercase(), name].into_iter().filter_map(|it| variable(&it));
        values.find(|value| !value.is_empty())
    };
    let host = url.host()?.trim_matches(['[', ']']).to_lowercase();
    let exempt = variable("no").unwrap_or_default().to_lowercase();
    if exempt.split(',').any(|pattern| matches(pattern.trim(), &host)) {
        return None;
    }
    Proxy::new(&variable(url.scheme_str()?).or_else(|| variable("all"))?).ok()
}

/// A pattern is `*`, an address, a network such as `10.0.0.0/8`, or a domain with its subdomains.
fn matches(pattern: &str, host: &str) -> bool {
    let domain = pattern.trim_start_matches(['*', '.']);
    match (host.parse::<IpAddr>(), pattern.parse::<IpNet>()) {
        _ if pattern == "*" => true,
        (Ok(address), Ok(network)) => network.contains(&address),
        (Ok(address), Err(_)) => pattern.trim_matches(['[', ']']).parse() == Ok(address),
        (Err(_), _) => {
            host.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::net::TcpListener;

    use super::*;

    fn chosen(url: &str, variables: &[(&str, &str)]) -> Option<String> {
        let variable = |name: &str| variables.iter().find(|it| it.0 == name).map(|it| it.1.into());
        choose(&url.parse().unwrap(), variable).map(|proxy| proxy.host().into())
    }

    #[test]
    fn scheme_chooses_the_variable() {
        let secure = [("https_proxy", "http://secure.test:1"), ("HTTP_PROXY", "")];
        assert_eq!(chosen("https://hub.test", &secure).unwrap(), "secure.test");
        assert_eq!(chosen("http://hub.test", &secure), None);
        let both = [secure[0], ("ALL_PROXY", "any.test:1")];
        assert_eq!(chosen("https://hub.test", &both).unwrap(), "secure.test");
        assert_eq!(chosen("http://hub.test", &both).unwrap(), "any.test");
    }

    #[test]
    fn socks_proxy_is_greeted_in_its_own_protocol() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = format!("socks5h://{}", listener.local_addr().unwrap());
        let server = std::thread::spawn(move || {
            let mut version = [0];
            listener.accept().unwrap().0.read_exact(&mut version).map(|()| version)
        });
        let url: Uri = "http://hub.test".parse().unwrap();
        let proxy = choose(&url, |name| (name == "ALL_PROXY").then(|| address.clone()));
        assert!(proxy.is_some());
        let agent = crate::config(&url).proxy(proxy).build().new_agent();
        // The server hangs up after the first byte.
        assert!(agent.get(&url).call().is_err());
        assert_eq!(server.join().unwrap().unwrap(), [5]);
    }

    #[test]
    fn no_proxy_exempts_domains_addresses_and_networks() {
        let exempt = "Corp.test, .lab.test,127.0.0.1,::1,10.0.0.0/8,";
        let variables = [("ALL_PROXY", "proxy.test:1"), ("NO_PROXY", exempt)];
        for host in ["corp.test", "a.corp.test:80", "lab.test", "127.0.0.1", "[::1]", "10.2.3.4"] {
            assert_eq!(chosen(&format!("http://{host}"), &variables), None, "{host}");
        }
        for host in ["notcorp.test", "corp.test.other.test", "127.0.0.2", "192.0.2.1"] {
            assert!(chosen(&format!("http://{host}"), &variables).is_some(), "{host}");
        }
        assert_eq!(chosen("http://hub.test", &[variables[0], ("no_proxy", "*")]), None);
    }
}
