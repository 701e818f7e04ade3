use crate::Span;

impl Span {
    /// The worst rather than the average, so that what is busy and quick cannot hide what is slow.
    pub fn worst(spans: impl IntoIterator<Item = Option<Span>>) -> Option<Span> {
        spans.into_iter().flatten().reduce(|a, b| Span { mean: a.mean.max(b.mean), max: a.max.max(b.max) })
    }
}
