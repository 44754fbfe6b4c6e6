//! The answer to one HTTP request, with no I/O.

use super::page::Format;

/// A scraper's request is a few hundred bytes, and a browser's a few thousand.
pub(super) const MAX_REQUEST_BYTES: usize = 16 << 10;
const MAX_HEADERS: usize = 128;

/// The whole response to what has been `received`, or `None` if the request is not complete yet.
pub(super) fn respond(received: &[u8], render: &dyn Fn(Format) -> String) -> Option<Vec<u8>> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    let parsed = request.parse(received);
    let path = request.path.and_then(|path| path.split('?').next());
    let refusal = |status, advice: &str| (status, "text/plain; charset=utf-8", advice.to_owned());

    let (status, content_type, body) = match parsed {
        Ok(httparse::Status::Partial) if received.len() < MAX_REQUEST_BYTES => return None,
        Ok(httparse::Status::Partial) | Err(httparse::Error::TooManyHeaders) => refusal(
            "431 Request Header Fields Too Large",
            "Send fewer headers.\n",
        ),
        Err(_) => refusal(
            "400 Bad Request",
            "This port serves metrics, over plain HTTP/1.\n",
        ),
        Ok(_) if path != Some("/metrics") => refusal("404 Not Found", "Try /metrics.\n"),
        Ok(_) if !matches!(request.method, Some("GET" | "HEAD")) => {
            refusal("405 Method Not Allowed", "Use GET.\n")
        }
        Ok(_) => {
            let format = accepted_format(request.headers);
            ("200 OK", format.content_type(), render(format))
        }
    };
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {content_type}\r\nContent-Length: {}\r\n\
         X-Content-Type-Options: nosniff\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n",
        body.len()
    );
    let body = if request.method == Some("HEAD") {
        ""
    } else {
        &body
    };
    Some([head.as_bytes(), body.as_bytes()].concat())
}

/// OpenMetrics, unless the client names plain text and not that.
fn accepted_format(headers: &[httparse::Header]) -> Format {
    let accepts = |media_type| {
        headers.iter().any(|header| {
            header.name.eq_ignore_ascii_case("accept")
                && String::from_utf8_lossy(header.value)
                    .to_ascii_lowercase()
                    .contains(media_type)
        })
    };
    if accepts("text/plain") && !accepts("application/openmetrics-text") {
        Format::Classic
    } else {
        Format::OpenMetrics
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer(request: &str) -> Option<String> {
        let response = respond(request.as_bytes(), &|format| format!("{format:?}"))?;
        Some(String::from_utf8(response).unwrap())
    }

    #[test]
    fn a_request_is_answered_only_when_it_is_whole() {
        let request = "GET /metrics HTTP/1.1\r\nHost: here\r\n\r\n";
        assert!((0..request.len()).all(|len| answer(&request[..len]).is_none()));
        assert!(answer(request).is_some());
    }

    #[test]
    fn each_request_gets_its_status_and_body() {
        let get = |header: &str| format!("GET /metrics?a=b HTTP/1.1\r\n{header}\r\n\r\n");
        let endless = format!(
            "GET /metrics HTTP/1.1\r\nA: {}",
            "a".repeat(MAX_REQUEST_BYTES)
        );
        for (request, status, end) in [
            (&*get("Accept: */*"), 200, "OpenMetrics"),
            (&get("accept: Text/Plain"), 200, "Classic"),
            (
                &get("Accept: application/openmetrics-text,text/plain;q=0.5"),
                200,
                "OpenMetrics",
            ),
            ("HEAD /metrics HTTP/1.0\n\n", 200, "\r\n\r\n"),
            ("GET / HTTP/1.1\r\n\r\n", 404, "Try /metrics.\n"),
            ("POST /metrics HTTP/1.1\r\n\r\n", 405, "Use GET.\n"),
            ("\x16\x03\x01", 400, "plain HTTP/1.\n"),
            (&endless, 431, "fewer headers.\n"),
        ] {
            let response = answer(request).unwrap();
            assert!(
                response.starts_with(&format!("HTTP/1.1 {status} ")),
                "{response}"
            );
            assert!(response.ends_with(end), "{response}");
        }
    }
}
