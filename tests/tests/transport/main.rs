//! Ringweir as its users see it.

mod barriers;
mod buffers;
mod cores;
mod declarations;
mod ends;
mod events;
mod figures;
mod flushing;
mod forwarding;
mod gates;
mod handles;
mod large_records;
mod memory_and_credit;
mod pools;
mod records;
mod routing;
mod tls;
mod waiting;
