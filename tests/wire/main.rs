//! The protocol's text: every form that is read, and the one that is written.

mod message;
mod replies;
mod requests;
mod values;
