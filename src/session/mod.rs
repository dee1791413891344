//! The session state machine, the session table and the retired ring. No I/O; time is passed in.
