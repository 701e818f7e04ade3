//! Places on a spherical Earth, in degrees.

const EARTH_RADIUS_M: f64 = 6_371_008.8;

/// The haversine distance in metres.
pub fn distance(lat1: f64, lon1: f64, lat2: f64, lon2: f64) -> f64 {
    let north = libm::sin((lat2 - lat1).to_radians() / 2.0);
    let east = libm::sin((lon2 - lon1).to_radians() / 2.0);
    let h = north * north + libm::cos(lat1.to_radians()) * libm::cos(lat2.to_radians()) * east * east;
    2.0 * EARTH_RADIUS_M * libm::asin(libm::sqrt(h))
}

/// Metres from the Earth's centre along three axes. No coordinate of two places differs by more than their
/// distance, at the poles and across the date line too, which is what a grid needs.
pub fn position(lat: f64, lon: f64) -> Option<[f64; 3]> {
    let ((north, across), (east, ahead)) = (libm::sincos(lat.to_radians()), libm::sincos(lon.to_radians()));
    let unit = [across * ahead, across * east, north];
    (lat.is_finite() && lon.is_finite()).then(|| unit.map(|part| part * EARTH_RADIUS_M))
}

/// The standard geohash, of 1 to 12 characters.
pub fn geohash(lat: f64, lon: f64, characters: usize) -> Option<String> {
    const ALPHABET: &[u8; 32] = b"0123456789bcdefghjkmnpqrstuvwxyz";
    let mut axes = [(lon, -180.0, 180.0), (lat, -90.0, 90.0)];
    let mut next_bit = |bit: usize| {
        let (value, low, high) = &mut axes[bit % 2];
        let middle = (*low + *high) / 2.0;
        *(if *value >= middle { low } else { high }) = middle;
        usize::from(*value >= middle)
    };
    let character =
        |i| char::from(ALPHABET[(5 * i..5 * i + 5).fold(0, |code, bit| 2 * code + next_bit(bit))]);
    (lat.abs() <= 90.0 && lon.abs() <= 180.0 && (1..=12).contains(&characters))
        .then(|| (0..characters).map(character).collect())
}
