//! What an operator uses: the page of metrics, the files in `monitoring/`, `top` and `doctor`.

mod doctor;
mod page;
mod prometheus;
mod rig;
mod server;
mod top;
