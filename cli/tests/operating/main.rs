//! What an operator uses: the page of metrics, the files in `monitoring/`, `top` and `doctor`.

mod doctor;
mod fixture;
mod page;
mod prometheus;
mod server;
mod top;
