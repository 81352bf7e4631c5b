//! Cuts spans or series into requests that the server takes, and counts what became of them.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::post::{Answer, Request};
use super::{Endpoint, reply};
use crate::{Cancellation, Error};

/// nginx takes 1 MiB by default, which is the lowest limit in common use.
const DEFAULT_MAX_BYTES: usize = 768 << 10;
/// How long a lower limit is remembered. By then the server may have been given a higher one.
const LIMIT_LIFETIME: Duration = Duration::from_secs(600);

/// The most bytes to put in one request, before compression. Clones share their state.
#[derive(Clone, Default)]
pub(super) struct SizeLimit(Arc<Mutex<Option<(usize, Instant)>>>);

impl SizeLimit {
    fn at(&self, now: Instant) -> usize {
        match *self.0.lock().unwrap_or_else(PoisonError::into_inner) {
            Some((bytes, lowered)) if now.duration_since(lowered) < LIMIT_LIFETIME => bytes,
            _ => DEFAULT_MAX_BYTES,
        }
    }

    fn lower_to(&self, bytes: usize) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some((bytes, Instant::now()));
    }
}

/// A span or a series.
pub(crate) trait Item {
    /// What to call several of them in a message.
    const PLURAL: &'static str;
    /// The most to put in one request, however small they are.
    const MAX_PER_REQUEST: usize;

    /// Returns roughly how many bytes it takes in a request, without encoding it.
    fn weight(&self) -> usize;
}

/// What became of the spans in one request. The first `delivered + lost` spans are settled, and must
/// not be sent again.
#[derive(Debug)]
#[non_exhaustive]
pub struct Delivery {
    /// How many spans the collector accepted.
    pub delivered: usize,
    /// How many spans the collector refused for good.
    pub lost: usize,
    /// Why spans were lost, or why none were settled.
    pub error: Option<Error>,
}

/// Sends items to an endpoint in one format.
pub(crate) struct Sender<'a, Encode> {
    pub(crate) endpoint: &'a Endpoint,
    pub(crate) content_type: &'static str,
    /// Returns the body of a request that holds some items.
    pub(crate) encode: Encode,
    pub(crate) cancellation: &'a Cancellation,
}

impl<Encode> Sender<'_, Encode> {
    /// Sends all the items. It goes on after a refusal, and stops if the endpoint is unavailable. An
    /// error says how many items arrived.
    pub(crate) fn send_all<T: Item>(&self, mut items: impl Iterator<Item = T>) -> Result<(), Error>
    where
        Encode: Fn(&[T]) -> Vec<u8>,
    {
        let mut next = Vec::new();
        let mut delivered = 0;
        let mut lost = 0;
        let mut failure = None;
        loop {
            next.extend(items.by_ref().take(T::MAX_PER_REQUEST - next.len()));
            let delivery = self.send_first(&next);
            let settled = delivery.delivered + delivery.lost;
            next.drain(..settled);
            delivered += delivery.delivered;
            lost += delivery.lost;
            if let Some(error) = delivery.error {
                failure = Some(combine(failure, error));
            }
            if settled == 0 {
                break;
            }
        }
        let Some(mut error) = failure else { return Ok(()) };
        if let Error::Unavailable { cause: text, .. }
        | Error::Refused { cause: text, .. }
        | Error::Partial { message: text, .. } = &mut error
        {
            let total = delivered + lost + next.len() + items.count();
            *text += &format!(" ({delivered} of {total} {} arrived)", T::PLURAL);
        }
        Err(error)
    }

    /// Sends as many of the first items as the server takes in one request.
    pub(crate) fn send_first<T: Item>(&self, items: &[T]) -> Delivery
    where
        Encode: Fn(&[T]) -> Vec<u8>,
    {
        if items.is_empty() {
            return Delivery { delivered: 0, lost: 0, error: None };
        }
        let url = self.endpoint.to_string();
        let empty_body = (self.encode)(&[]);
        let mut max_bytes = self.endpoint.size_limit.at(Instant::now());
        loop {
            let (count, body) = encode_first(items, max_bytes, &self.encode);
            let request = Request {
                body: &body,
                empty_body: &empty_body,
                content_type: self.content_type,
                can_be_halved: count > 1,
            };
            let (lost, error) = match self.endpoint.post(&request, self.cancellation) {
                Ok(Answer::TooLarge(_)) if request.can_be_halved => {
                    max_bytes = body.len() / 2;
                    self.endpoint.size_limit.lower_to(max_bytes);
                    continue;
                }
                Ok(Answer::TooLarge(sign)) => {
                    let cause = format!(
                        "one of the {} takes {} bytes, which is too large: {sign}",
                        T::PLURAL,
                        body.len()
                    );
                    (count, Some(Error::Refused { url, cause }))
                }
                Ok(Answer::Accepted(reply)) => match reply::partial_success(&reply) {
                    Some((rejected @ 1.., message)) => {
                        let message = self.endpoint.quote(message.as_bytes());
                        let lost = rejected.min(count as u64) as usize;
                        (lost, Some(Error::Partial { url, rejected, message }))
                    }
                    _ => (0, None),
                },
                Err(error @ Error::Refused { .. }) => (count, Some(error)),
                Err(error) => return Delivery { delivered: 0, lost: 0, error: Some(error) },
            };
            return Delivery { delivered: count - lost, lost, error };
        }
    }
}

/// Encodes as many of the first items as fit in `max_bytes`, or else the first item alone. Returns
/// their number and the body.
fn encode_first<T: Item>(
    items: &[T],
    max_bytes: usize,
    encode: impl Fn(&[T]) -> Vec<u8>,
) -> (usize, Vec<u8>) {
    // Weights are rough, so each guess aims lower than the limit.
    let target = max_bytes / 8 * 7;
    let mut max_weight = target;
    loop {
        let mut count = 0;
        let mut weight = 0;
        for item in items.iter().take(T::MAX_PER_REQUEST) {
            let with_item = weight + item.weight().max(1);
            if count > 0 && with_item > max_weight {
                break;
            }
            count += 1;
            weight = with_item;
        }
        let body = encode(&items[..count]);
        if body.len() <= max_bytes || count == 1 {
            return (count, body);
        }
        max_weight = weight.saturating_mul(target) / body.len();
    }
}

/// Returns the error to report for two requests. Partial successes add up, and yield to any other
/// error. A refusal yields only to an error that ends the sending.
fn combine(earlier: Option<Error>, mut later: Error) -> Error {
    match (earlier, &mut later) {
        (Some(Error::Partial { rejected: before, .. }), Error::Partial { rejected, .. }) => {
            *rejected = rejected.saturating_add(before);
            later
        }
        (Some(refusal @ Error::Refused { .. }), Error::Partial { .. } | Error::Refused { .. }) => {
            refusal
        }
        _ => later,
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    /// An item whose encoding takes a multiple of its weight, as text does when JSON escapes it.
    struct Text {
        weight: usize,
        encoded: usize,
    }

    impl Item for Text {
        const PLURAL: &'static str = "texts";
        const MAX_PER_REQUEST: usize = 512;

        fn weight(&self) -> usize {
            self.weight
        }
    }

    #[test]
    fn requests_fit_and_each_byte_is_encoded_only_a_few_times() {
        let mut random = fastrand::Rng::with_seed(1);
        let items = Vec::from_iter((0..20_000).map(|_| {
            let weight = if random.u8(..) == 0 { 200_000 } else { random.usize(50..5_000) };
            Text { weight, encoded: weight * random.usize(1..=6) }
        }));
        let size = |items: &[Text]| items.iter().map(|item| item.encoded).sum::<usize>();
        let work = Cell::new(0);
        let mut requests = 0;
        let mut rest = &items[..];
        while !rest.is_empty() {
            let (count, body) = encode_first(rest, DEFAULT_MAX_BYTES, |part| {
                work.set(work.get() + size(part));
                vec![0; size(part)]
            });
            assert_eq!(body.len(), size(&rest[..count]));
            assert!(body.len() <= DEFAULT_MAX_BYTES || count == 1);
            rest = &rest[count..];
            requests += 1;
        }
        assert!(work.get() < 7 * size(&items), "{} for {}", work.get(), size(&items));
        assert!(requests < 2 * size(&items) / DEFAULT_MAX_BYTES, "{requests} requests");
    }

    #[test]
    fn a_lower_limit_is_shared_by_clones_and_is_forgotten_in_time() {
        let limit = SizeLimit::default();
        limit.clone().lower_to(1000);
        assert_eq!(limit.at(Instant::now()), 1000);
        assert_eq!(limit.at(Instant::now() + LIMIT_LIFETIME), DEFAULT_MAX_BYTES);
    }
}
