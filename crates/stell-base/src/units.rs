//! Lengths of time and sizes, as people write them.

use std::time::Duration;

use crate::text::shown;
use crate::{Error, Result};

/// Reads a time such as `30m` or `1h 30m`. A bare number is seconds.
pub fn parse_duration(text: &str) -> Result<Duration> {
    const LONGEST: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
    let seconds = text.trim().parse().ok().and_then(|n| Duration::try_from_secs_f64(n).ok());
    // To humantime `5M` is five months, which nobody who types it means.
    let parsed = seconds.or_else(|| humantime::parse_duration(&text.to_lowercase()).ok());
    parsed.filter(|time| !time.is_zero() && *time <= LONGEST).ok_or_else(|| {
        Error::new(format!("`{}` is not a length of time", shown(text)))
            .with_hint("write a positive number and a unit, such as 90s, 30m or 2h")
    })
}

/// Reads a size such as `512MiB` or `4GB`. A bare number is bytes.
pub fn parse_size(text: &str) -> Result<u64> {
    let bytes = text.trim().parse::<bytesize::ByteSize>().map(|size| size.as_u64());
    bytes.ok().filter(|bytes| (1..1 << 53).contains(bytes)).ok_or_else(|| {
        Error::new(format!("`{}` is not a size", shown(text)))
            .with_hint("write a positive number and a unit, such as 512MiB or 4GiB")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_and_sizes_read_as_people_write_them() {
        for (text, seconds) in [("90", 90.0), ("0.5", 0.5), ("5M", 300.0), ("1h 30m", 5400.0)] {
            assert_eq!(parse_duration(text).unwrap().as_secs_f64(), seconds, "{text}");
        }
        for (text, bytes) in [("4GiB", 4 << 30), ("1.5 kib", 1536), ("2MB", 2_000_000), ("7", 7)] {
            assert_eq!(parse_size(text).unwrap(), bytes, "{text}");
        }
        for bad in ["0", "-1", "", "soon", "1e30", "nan"] {
            assert!(parse_duration(bad).is_err() && parse_size(bad).is_err(), "{bad}");
        }
    }
}
