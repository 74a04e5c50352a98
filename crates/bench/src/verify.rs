//! Remembers what each place should hold, and chooses reads and writes that test it.

use fastrand::Rng;

/// The most places that are tracked. On a larger device they are spread evenly.
const MAX_PLACES: u32 = 1 << 22;

#[derive(Clone, Copy, Default)]
struct Place {
    /// How many writes it has had.
    generation: u32,
    /// A request is outstanding, and the order of two would be undefined.
    is_busy: bool,
}

/// A read or a write of one place.
pub(crate) struct Probe {
    pub slot: u64,
    /// What to write, or `None` to read.
    pub generation: Option<u32>,
}

pub(crate) struct Ledger {
    places: Vec<Place>,
    slots: u64,
    /// The places that have been written, in the order of their first write.
    written: Vec<u32>,
    busy: usize,
}

impl Ledger {
    /// For a device that has room for `slots` requests side by side.
    pub fn new(slots: u64) -> Self {
        let count = u32::try_from(slots).unwrap_or(u32::MAX).min(MAX_PLACES);
        let (places, written) =
            (vec![Place::default(); count as usize], Vec::with_capacity(count as usize));
        Self { places, slots, written, busy: 0 }
    }

    /// A write anywhere, a write over an earlier one, or a read of one. `None` if all are busy.
    pub fn next(&mut self, random: &mut Rng) -> Option<Probe> {
        if self.busy == self.places.len() {
            return None;
        }
        let kind = random.u8(..4);
        let known =
            self.written.get(random.usize(..self.written.len().max(1))).filter(|_| kind > 0);
        let start =
            known.map_or_else(|| random.usize(..self.places.len()), |&index| index as usize);
        let index = (start..self.places.len())
            .chain(0..start)
            .find(|&index| !self.places[index].is_busy)?;
        let place = &mut self.places[index];
        if place.generation == 0 {
            self.written.extend(u32::try_from(index));
        }
        let is_write = kind < 2 || place.generation == 0;
        if is_write {
            place.generation = place.generation.checked_add(1).unwrap_or(1);
        }
        Some(self.begin(index, is_write))
    }

    /// A last read of each place that was written. No request may be outstanding at the first call.
    pub fn next_of_last_pass(&mut self) -> Option<Probe> {
        let index = self.written.pop()?;
        Some(self.begin(index as usize, false))
    }

    /// Takes note that a probe has ended, and returns the generation that its place holds.
    pub fn end(&mut self, slot: u64) -> u32 {
        let index = (u128::from(slot) * self.places.len() as u128).div_ceil(self.slots.into());
        let place = &mut self.places[usize::try_from(index).unwrap_or(usize::MAX)];
        place.is_busy = false;
        self.busy -= 1;
        place.generation
    }

    fn begin(&mut self, index: usize, is_write: bool) -> Probe {
        let slot = index as u128 * u128::from(self.slots) / self.places.len() as u128;
        let slot = slot.try_into().unwrap_or(u64::MAX);
        let place = &mut self.places[index];
        place.is_busy = true;
        self.busy += 1;
        Probe { slot, generation: is_write.then_some(place.generation) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn places_reach_the_end_of_a_large_device() {
        let count = MAX_PLACES as usize;
        for slots in [u64::from(MAX_PLACES) * 2 - 1, 1 << 54] {
            let mut ledger = Ledger::new(slots);
            for index in [0, 1, count / 3, count - 1] {
                let slot = ledger.begin(index, true).slot;
                assert_eq!(slot >= slots - slots / 1000, index == count - 1);
                ledger.end(slot);
                assert!(slot < slots && !ledger.places[index].is_busy);
            }
        }
    }
}
