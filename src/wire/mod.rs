//! The hipobj-rc-v2 protocol as pure functions: tokens, headers, targets and the checksum.
