//! Any bytes decode alike whole and in pieces, and what decodes survives being encoded again.
//!
//! It is laid out for `cargo fuzz`. Without that, run it in this workspace with:
//!
//! ```sh
//! RUSTFLAGS="-Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=4 \
//!     -Cllvm-args=-sanitizer-coverage-inline-8bit-counters \
//!     -Cllvm-args=-sanitizer-coverage-pc-table -Cllvm-args=-sanitizer-coverage-trace-compares" \
//!     cargo run --target host-tuple --bin tcp_decoder -- -max_total_time=60 -max_len=512
//! ```

#![no_main]

#[path = "../../crates/tcp/tests/it/transcript.rs"]
mod transcript;

use ripstop_tcp::{Digests, Encoder, Init, Pdu, Role};
use transcript::{Step, WHOLE, decode};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let [options, a, b, c, d, bytes @ ..] = input {
        let steps =
            [a, b, c, d].map(|n| Step { length: usize::from(n >> 1) + 1, direct: n & 1 == 1 });
        check(*options, &steps, bytes);
    }
});

fn check(options: u8, steps: &[Step], bytes: &[u8]) {
    let [from_host, greets, header, data] = [1, 2, 4, 8].map(|bit| options & bit != 0);
    let (sender, receiver) =
        if from_host { (Role::Host, Role::Controller) } else { (Role::Controller, Role::Host) };

    // A ready-made handshake lets short inputs reach what lies behind it.
    let mut stream = Vec::new();
    if greets {
        let init = Init { digests: Digests { header, data }, ..Init::default() };
        Encoder::new(sender).header(&mut stream, &Pdu::Init(init), 0);
    }
    stream.extend(bytes);
    let whole = decode(receiver, &stream, &[WHOLE]);
    assert_eq!(decode(receiver, &stream, steps), whole);

    let mut pdus = whole.0;
    pdus.retain(|decoded| decoded.intact == Some(true));
    let (mut encoder, mut again) = (Encoder::new(sender), Vec::new());
    for decoded in &pdus {
        if let Pdu::Init(init) = decoded.pdu {
            encoder.negotiate(init.digests, options >> 3);
        }
        encoder.header(&mut again, &decoded.pdu, decoded.payload.len().try_into().unwrap());
        again.extend(&decoded.payload);
        encoder.trailer(&mut again, &decoded.payload);
    }
    assert_eq!(decode(receiver, &again, steps), (pdus, None));
}
