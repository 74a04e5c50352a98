//! Random streams decode alike wherever they are split.

use crate::transcript::{Decoded, Step, WHOLE, decode};
use crate::wire::{encode, encoder, peer};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use ripstop_tcp::{Digests, Init, Pdu, Role, Transfer};
use zerocopy::transmute;

#[derive(Debug)]
struct Stream {
    receiver: Role,
    pdus: Vec<Decoded>,
    bytes: Vec<u8>,
}

fn whole(pdu: Pdu, payload: Vec<u8>) -> Decoded {
    Decoded { pdu, payload, intact: Some(true) }
}

fn transfer() -> impl Strategy<Value = Transfer> {
    any::<(u16, u16, u32, u32)>().prop_map(|(command_id, tag, offset, length)| Transfer {
        command_id,
        tag,
        offset,
        length,
    })
}

fn pdu(sender: Role) -> BoxedStrategy<Decoded> {
    let payload = || vec(any::<u8>(), 1..150);
    let data = (transfer(), any::<[bool; 2]>(), payload()).prop_map(
        move |(transfer, [last, success], payload)| {
            let transfer = Transfer { length: payload.len().try_into().unwrap(), ..transfer };
            let success = success && last && sender == Role::Controller;
            whole(Pdu::Data { transfer, last, success }, payload)
        },
    );
    let command = (any::<[u8; 64]>(), prop_oneof![Just(Vec::new()), payload()])
        .prop_map(|(entry, payload)| whole(Pdu::Command(transmute!(entry)), payload));
    let response =
        any::<[u8; 16]>().prop_map(|entry| whole(Pdu::Response(transmute!(entry)), Vec::new()));
    let ready = transfer().prop_map(|transfer| whole(Pdu::ReadyToTransfer(transfer), Vec::new()));
    match sender {
        Role::Host => prop_oneof![data, command].boxed(),
        Role::Controller => prop_oneof![data, response, ready].boxed(),
    }
}

fn stream_from(sender: Role) -> impl Strategy<Value = Stream> {
    let alignment = || prop_oneof![Just(0), 0..32u8];
    (any::<(bool, bool, u32)>(), alignment(), alignment(), vec(pdu(sender), 1..8)).prop_map(
        move |((header, data, limit), alignment_z, peer_alignment_z, mut pdus)| {
            let digests = Digests { header, data };
            pdus.insert(0, whole(Pdu::Init(Init { alignment_z, digests, limit }), Vec::new()));
            let (encoder, mut bytes) = (encoder(sender, digests, peer_alignment_z), Vec::new());
            pdus.iter().for_each(|each| encode(encoder, &mut bytes, &each.pdu, &each.payload));
            Stream { receiver: peer(sender), pdus, bytes }
        },
    )
}

fn stream() -> impl Strategy<Value = Stream> {
    prop_oneof![stream_from(Role::Host), stream_from(Role::Controller)]
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let length = prop_oneof![1..5usize, 1..200usize];
    vec((length, any::<bool>()).prop_map(|(length, direct)| Step { length, direct }), 1..8)
}

/// The seed is fixed, so a failure repeats. `PROPTEST_RNG_SEED` chooses another.
fn config() -> ProptestConfig {
    let mut config = ProptestConfig { failure_persistence: None, ..ProptestConfig::default() };
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(4420);
    }
    config
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn a_stream_survives_a_split_at_every_byte(stream in stream()) {
        let expected = (stream.pdus, None);
        for length in 1..=stream.bytes.len() {
            for direct in [false, true] {
                let steps = [Step { length, direct }, Step { direct, ..WHOLE }];
                prop_assert_eq!(&decode(stream.receiver, &stream.bytes, &steps), &expected);
            }
        }
    }

    #[test]
    fn a_stream_survives_many_splits(stream in stream(), steps in steps()) {
        prop_assert_eq!(decode(stream.receiver, &stream.bytes, &steps), (stream.pdus, None));
    }

    #[test]
    fn a_stream_cut_short_never_has_its_last_pdu_intact(stream in stream(), lost in 1..24usize) {
        let bytes = &stream.bytes[..stream.bytes.len() - lost];
        let (mut pdus, fatal) = decode(stream.receiver, bytes, &[WHOLE]);
        pdus.retain(|decoded| decoded.intact.is_some());
        prop_assert_eq!((&pdus[..], fatal), (&stream.pdus[..stream.pdus.len() - 1], None));
    }

    #[test]
    fn a_damaged_stream_gets_one_verdict_however_it_is_split(
        Stream { receiver, mut bytes, .. } in stream(),
        damage in vec(any::<(Index, u8)>(), 1..12),
        steps in steps(),
    ) {
        for (place, byte) in damage {
            *place.get_mut(&mut bytes) = byte;
        }
        prop_assert_eq!(decode(receiver, &bytes, &steps), decode(receiver, &bytes, &[WHOLE]));
    }
}
