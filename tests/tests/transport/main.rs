//! Ringweir as its users see it.

mod barriers;
mod buffers;
mod checksums;
mod cores;
mod deadlines;
mod declarations;
mod ends;
mod events;
mod figures;
mod flushing;
mod forwarding;
mod gates;
mod growth;
mod handles;
mod large_records;
mod limits;
mod memory_and_credit;
mod peers;
mod pools;
mod records;
mod resumption;
mod routing;
mod tls;
mod waiting;
