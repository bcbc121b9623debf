//! Valid requests get the same replies wherever their bytes are cut.

use handbell::http::Http;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use suite::http::*;

/// The bytes of a request, and the body of the right reply.
fn request() -> impl Strategy<Value = (Vec<u8>, Vec<u8>)> {
    let piece = vec(select(&b"\r\n0a; :\xff"[..]), 1..20);
    (
        select(&["", "\r\n"][..]),
        select(&["", "http://there"][..]),
        select(&["/now", "/later", "/streamed"][..]),
        select(&["", "Expect: 100-continue\r\n", "connection: te, keep-alive\r\nA:\r\n"][..]),
        vec(piece, 0..4),
        proptest::option::of(select(&[("", ""), (";a=\"b\"", "Sum: 1\r\n")][..])),
    )
        .prop_map(|(blank, origin, path, headers, pieces, chunked)| {
            let (mut framing, mut body) = (CHUNKED.to_owned(), Vec::new());
            if let Some((extension, trailer)) = chunked {
                for piece in &pieces {
                    let size = format!("{:x}{extension}\r\n", piece.len());
                    body.extend([size.as_bytes(), piece, b"\r\n"].concat());
                }
                body.extend(format!("0{extension}\r\n{trailer}\r\n").bytes());
            } else {
                body = pieces.concat();
                framing = format!("Content-Length: {}\r\n", body.len());
            }
            let head = head(&format!("{blank}POST {origin}{path}?q"), &(framing + headers));
            ([head.into(), body].concat(), [path.into(), pieces.concat()].concat())
        })
}

fn replies_to<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> Vec<Response> {
    let http = Http::new(|request, reply| match request.path() {
        "/now" => mirror(request, reply),
        _ => mirror_later(request, reply),
    });
    let client = sent(http.stream_bodies(|request| request.path() == "/streamed"), "");
    pieces.into_iter().for_each(|piece| client.send(piece));
    client.half_close();
    assert!(client.close_reason().unwrap().is_clean());
    // A client whose body has arrived need not be told to continue.
    replies(&client).into_iter().filter(|reply| reply.status != 100).collect()
}

proptest! {
    #![proptest_config(suite::seeded(150))]

    #[test]
    fn cuts_do_not_change_the_replies(
        requests in vec(request(), 1..5),
        cuts in vec(any::<Index>(), 1..6),
    ) {
        let (stream, bodies): (Vec<_>, Vec<_>) = requests.into_iter().unzip();
        let stream = stream.concat();
        let whole = replies_to([&*stream]);
        prop_assert_eq!(Vec::from_iter(whole.iter().map(|reply| reply.body.clone())), bodies);

        let mut rest = &*stream;
        let mut pieces: Vec<_> =
            cuts.iter().map(|cut| rest.split_off(..cut.index(rest.len())).unwrap()).collect();
        pieces.push(rest);
        prop_assert_eq!(&replies_to(pieces), &whole);
        prop_assert_eq!(&replies_to(stream.chunks(1)), &whole);
    }
}
