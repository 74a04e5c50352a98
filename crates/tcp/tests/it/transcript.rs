//! Feeds a decoder in pieces, and checks what must hold for any input. The fuzzer uses it too.

use ripstop_tcp::{Decoder, Event, Fatal, Pdu, Role};

/// One receive.
#[derive(Clone, Copy, Debug)]
pub struct Step {
    /// How many bytes it brings, if there are that many. Not zero.
    pub length: usize,
    /// Whether an expected payload goes straight to its place.
    pub direct: bool,
}

pub const WHOLE: Step = Step { length: usize::MAX, direct: false };

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decoded {
    pub pdu: Pdu,
    pub payload: Vec<u8>,
    /// `None` if the stream ended inside the payload or its digest.
    pub intact: Option<bool>,
}

/// The PDUs of a stream, and the error that ended it.
pub type Transcript = (Vec<Decoded>, Option<Fatal>);

/// Decodes `stream` at the end that has `role`, repeating `steps` as needed.
pub fn decode(role: Role, stream: &[u8], steps: &[Step]) -> Transcript {
    let mut decoder = Decoder::new(role);
    let mut pdus = Vec::<Decoded>::new();
    // What is left of the stream after what was received, and from the start of this PDU.
    let (mut unreceived, mut from_pdu) = (stream, stream);
    let mut announced = 0;
    for step in steps.iter().cycle() {
        let mut input = unreceived.split_off(..step.length.min(unreceived.len())).unwrap();
        let expected = decoder.expected_payload();
        if step.direct && !expected.is_empty() {
            let payload = &mut pdus.last_mut().unwrap().payload;
            assert_eq!(expected, payload.len()..announced);
            let placed = input.split_off(..expected.len().min(input.len())).unwrap();
            payload.extend(placed);
            decoder.skip_payload(placed);
        }
        loop {
            match decoder.next(&mut input) {
                Ok(None) => break,
                Ok(Some(Event::Header { pdu, payload_length })) => {
                    assert!(pdus.last().is_none_or(|last| last.intact.is_some()));
                    assert_eq!(decoder.last_header(), &from_pdu[..from_pdu[2].into()]);
                    announced = payload_length as usize;
                    let intact = (announced == 0).then_some(true);
                    pdus.push(Decoded { pdu, payload: Vec::new(), intact });
                    if let Pdu::Terminate(_) = pdu {
                        return (pdus, None);
                    }
                }
                Ok(Some(Event::Payload(piece))) => {
                    let last = pdus.last_mut().unwrap();
                    assert_eq!((last.intact, piece.offset), (None, last.payload.len()));
                    assert!(!piece.bytes.is_empty() || piece.intact.is_some());
                    last.payload.extend(piece.bytes);
                    last.intact = piece.intact;
                    assert!(last.payload.len() <= announced);
                }
                Err(fatal) => {
                    let quote = decoder.last_header();
                    assert!((8..=128).contains(&quote.len()) && from_pdu.starts_with(quote));
                    return (pdus, Some(fatal));
                }
            }
            if let Some(Decoded { payload, intact: Some(_), .. }) = pdus.last() {
                // Whatever else the header says, a PDU is as long as its PLEN.
                let length = u32::from_le_bytes(from_pdu[4..8].try_into().unwrap());
                from_pdu = &from_pdu[length as usize..];
                assert_eq!(from_pdu.len(), input.len() + unreceived.len());
                assert_eq!(payload.len(), announced);
            }
        }
        assert!(input.is_empty());
        if unreceived.is_empty() {
            break;
        }
    }
    (pdus, None)
}
