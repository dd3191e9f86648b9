//! The HTTP server: where it may listen, its TLS, and the one thread that serves all its connections.

use std::fs::File;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::Router;
use axum::http::Uri;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use openssl::ssl::{Ssl, SslAcceptor, SslFiletype, SslMethod};
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, oneshot};
use tokio_openssl::SslStream;

/// Further connections wait in the system's backlog.
const MAX_CONNECTIONS: usize = 256;

/// How long a connection may be idle, or may take to send a request's headers.
const HEAD_TIMEOUT: Duration = Duration::from_secs(15);

const MAX_HEAD_BYTES: usize = 64 << 10;

/// The advertised URL is stored in the metadata of every committed offset.
const MAX_URL_BYTES: usize = 255;

/// How long a server that is stopping waits for requests. A deploy may be minutes from its end.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(10);

/// Where to listen and how, once that has been checked to be safe.
pub struct ListenConfig {
    address: SocketAddr,
    advertise: Option<String>,
    tls: Option<Tls>,
}

/// How tokens are kept from being read on the network.
#[derive(Default)]
pub struct TlsOptions {
    pub tls: Option<Tls>,
    /// The administrator says that a proxy or a service mesh provides TLS.
    pub has_proxy: bool,
}

/// A certificate and its key.
pub struct Tls(SslAcceptor);

/// A socket that is not being served yet.
pub struct Listener {
    socket: TcpListener,
    tls: Option<Tls>,
    /// The URL for clients on this machine.
    pub local_url: String,
    /// The URL for other nodes.
    pub url: String,
}

/// A running server. Dropping it stops the server.
pub struct Server {
    stop: Option<oneshot::Sender<()>>,
    thread: Option<JoinHandle<()>>,
}

impl ListenConfig {
    /// `address` is `HOST:PORT`, or a port on loopback. Fails if other machines could reach the API without a
    /// token, or would send their token unencrypted.
    pub fn new(
        address: &str,
        advertise: Option<&str>,
        token: Option<&str>,
        TlsOptions { tls, has_proxy }: TlsOptions,
    ) -> Result<Self> {
        let address = match address.trim_start_matches(':').parse::<u16>() {
            Ok(port) => Some((Ipv4Addr::LOCALHOST, port).into()),
            Err(_) => address.to_socket_addrs().ok().and_then(|mut found| found.next()),
        }
        .with_context(|| {
            format!("cannot listen on {address:?}: write it as HOST:PORT, or a port alone")
        })?;
        ensure!(
            token.is_none_or(
                |token| !token.is_empty() && token.bytes().all(|c| c.is_ascii_graphic())
            ),
            "the token must be printable ASCII, with no spaces"
        );
        ensure!(
            token.is_some() || (address.ip().is_loopback() && advertise.is_none()),
            "other machines could reach {}, so it needs a token; set WEIR_TOKEN, to the same on every node",
            advertise.map_or(address.to_string(), str::to_owned)
        );
        ensure!(
            address.ip().is_loopback() || tls.is_some() || has_proxy,
            "tokens would travel to {address} in plain http; give --tls-cert and --tls-key, or --tls-proxy \
             if a proxy provides TLS"
        );
        let scheme = scheme(&tls);
        let advertise = advertise.map(|text| {
            let url =
                if text.contains("://") { text.to_owned() } else { format!("{scheme}://{text}") };
            let is_plain = |uri: Uri| {
                matches!(uri.scheme_str(), Some("http" | "https")) && uri.query().is_none()
            };
            ensure!(
                url.len() <= MAX_URL_BYTES && url.parse().is_ok_and(is_plain),
                "cannot advertise {text:?}: write it as {scheme}://HOST:PORT"
            );
            ensure!(
                has_proxy || !is_remote_plain_http(&url),
                "other nodes would send tokens to {url} in plain http; advertise https, or give --tls-proxy \
                 if a proxy provides TLS"
            );
            Ok(url)
        });
        Ok(Self { address, advertise: advertise.transpose()?, tls })
    }

    pub fn bind(self) -> Result<Listener> {
        let socket = TcpListener::bind(self.address)
            .with_context(|| format!("cannot listen on {}", self.address))?;
        let address = socket.local_addr()?;
        let scheme = scheme(&self.tls);
        tracing::info!("listening on {scheme}://{address}");
        // An address such as 0.0.0.0 cannot be connected to, so a host name takes its place.
        let url_for = |host: &str| {
            if address.ip().is_unspecified() {
                format!("{scheme}://{host}:{}", address.port())
            } else {
                format!("{scheme}://{address}")
            }
        };
        let url = url_for(&host_name());
        let local_url = url_for("localhost");
        Ok(Listener { socket, tls: self.tls, url: self.advertise.unwrap_or(url), local_url })
    }
}

impl Tls {
    /// Both files are PEM. The certificate's file may hold a chain.
    pub fn new(certificate: &Path, key: &Path) -> Result<Self> {
        for path in [certificate, key] {
            File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        }
        let mut acceptor = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls_server())?;
        acceptor.set_certificate_chain_file(certificate).with_context(|| {
            format!("cannot read a PEM certificate from {}", certificate.display())
        })?;
        acceptor
            .set_private_key_file(key, SslFiletype::PEM)
            .and_then(|()| acceptor.check_private_key())
            .with_context(|| {
                format!("cannot read that certificate's PEM key from {}", key.display())
            })?;
        Ok(Self(acceptor.build()))
    }

    async fn accept(&self, stream: TcpStream) -> Option<SslStream<TcpStream>> {
        let mut stream = SslStream::new(Ssl::new(self.0.context()).ok()?, stream).ok()?;
        tokio::time::timeout(HEAD_TIMEOUT, Pin::new(&mut stream).accept()).await.ok()?.ok()?;
        Some(stream)
    }
}

/// Whether a request to a URL would leave this machine unencrypted.
pub fn is_remote_plain_http(url: &str) -> bool {
    url.parse::<Uri>().is_ok_and(|uri| {
        uri.scheme_str() == Some("http") && !uri.host().is_some_and(super::is_loopback)
    })
}

fn scheme(tls: &Option<Tls>) -> &'static str {
    if tls.is_some() { "https" } else { "http" }
}

fn host_name() -> String {
    let mut name = [0_u8; 256];
    // SAFETY: the length that is passed is within the buffer, whose last byte stays zero.
    unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len() - 1) };
    String::from_utf8_lossy(&name).trim_end_matches('\0').to_owned()
}

impl Listener {
    pub fn serve(self, router: Router) -> Result<Server> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .thread_name("weir-query")
            .enable_all()
            .build()?;
        self.socket.set_nonblocking(true)?;
        let socket = {
            let _inside = runtime.enter();
            tokio::net::TcpListener::from_std(self.socket)?
        };
        let (stop, stopped) = oneshot::channel();
        let tls = self.tls.map(Arc::new);
        let thread = thread::Builder::new().name("weir-api".into()).spawn(move || {
            runtime.block_on(async {
                tokio::select! { _ = accept(socket, router, tls) => {}, _ = stopped => {} }
            });
            runtime.shutdown_timeout(SHUTDOWN_TIMEOUT);
        })?;
        Ok(Server { stop: Some(stop), thread: Some(thread) })
    }
}

async fn accept(mut socket: tokio::net::TcpListener, router: Router, tls: Option<Arc<Tls>>) {
    let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).max_buf_size(MAX_HEAD_BYTES);
    while let Ok(permit) = permits.clone().acquire_owned().await {
        let (stream, _) = axum::serve::Listener::accept(&mut socket).await;
        let _ = stream.set_nodelay(true);
        let http = http.clone();
        let tls = tls.clone();
        let service = TowerToHyperService::new(router.clone());
        tokio::spawn(async move {
            let _permit = permit;
            // A connection that fails concerns only its client, so the error is ignored.
            match tls {
                None => {
                    let _ = http.serve_connection(TokioIo::new(stream), service).await;
                }
                Some(tls) => {
                    if let Some(stream) = tls.accept(stream).await {
                        let _ = http.serve_connection(TokioIo::new(stream), service).await;
                    }
                }
            }
        });
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Dropping the sender wakes the server's thread.
        self.stop = None;
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}
