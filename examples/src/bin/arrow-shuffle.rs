//! Two tokio processes shuffle Arrow record batches by key, and read them where they land.
//!
//! Each makes rows, keeps those whose keys it owns and sends the rest. With no arguments this is
//! process 0, which starts process 1.

use std::collections::BTreeMap;
use std::env;
use std::io::Write;
use std::net::SocketAddr;
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use arrow_array::{ArrayRef, BooleanArray, RecordBatch, StringArray, UInt64Array};
use arrow_buffer::Buffer;
use arrow_ipc::reader::StreamDecoder;
use arrow_ipc::writer::StreamEncoder;
use arrow_select::filter::filter_record_batch;
use ringweir::Config;
use ringweir::handles::{Cores, Link, Message, Reader, Writer};

const BATCHES: u64 = 200;
/// Few enough that a batch fits a segment. For larger ones, raise `Config::segment_bytes`.
const ROWS: u64 = 1000;

/// The sum of the amounts, for each account and symbol.
type Totals = BTreeMap<(u64, String), u64>;

/// The rows of one process's batch `number` whose accounts belong to `owner`.
fn trades(process: u64, number: u64, owner: u64) -> Result<RecordBatch> {
    let first = (process * BATCHES + number) * ROWS;
    let rows = first..first + ROWS;
    let symbol = |row| ["ACME", "GLOBEX", "INITECH"][row as usize % 3];
    let accounts = UInt64Array::from_iter_values(rows.clone().map(|row| row * 31 % 101));
    let symbols = StringArray::from_iter_values(rows.clone().map(symbol));
    let owned = BooleanArray::from_unary(&accounts, |account| account % 2 == owner);
    let batch = RecordBatch::try_from_iter([
        ("account", Arc::new(accounts) as ArrayRef),
        ("symbol", Arc::new(symbols)),
        ("amount", Arc::new(UInt64Array::from_iter_values(rows))),
    ])?;
    Ok(filter_record_batch(&batch, &owned)?)
}

fn add(totals: &mut Totals, batch: &RecordBatch) {
    let numbers = |column| batch.column(column).as_primitive::<UInt64Type>().values();
    let symbols = batch.column(1).as_string::<i32>();
    for (row, (account, amount)) in numbers(0).iter().zip(numbers(2)).enumerate() {
        let key = (*account, symbols.value(row).to_owned());
        *totals.entry(key).or_default() += amount;
    }
}

/// The channel is one Arrow IPC stream, with a batch in each record.
async fn send(process: u64, mut writer: Writer) -> Result<()> {
    let mut encoder = StreamEncoder::try_new(trades(process, 0, process)?.schema_ref())?;
    for number in 0..BATCHES {
        let parts = encoder.encode(&trades(process, number, 1 - process)?)?;
        // A slot as large as a segment puts its record at the start of one, at both ends, and that
        // is aligned for Arrow. A smaller slot would follow a 4-byte length.
        let whole = writer.segment_bytes();
        let sent = writer.send_with(whole, |slot| {
            parts.iter().try_for_each(|part| slot.write_all(part))
        });
        sent.await?;
    }
    Ok(writer.finish().await?)
}

async fn receive(mut reader: Reader, totals: &mut Totals) -> Result<usize> {
    // Otherwise Arrow would quietly copy a buffer that is not aligned.
    let mut decoder = StreamDecoder::new().with_require_alignment(true);
    let mut rows = 0;
    while let Some(Message::Record(record)) = reader.recv().await? {
        let landed = record.as_ptr_range();
        ensure!(landed.start.addr() % 4096 == 0, "not at a segment's start");
        // The batch now holds the segment, and its credit, until it is dropped.
        let batch = decoder.decode(&mut Buffer::from(record))?;
        let batch = batch.context("a record held no whole batch")?;
        for column in batch.columns() {
            let in_place = |buffer: &Buffer| landed.contains(&buffer.as_ptr());
            ensure!(column.to_data().buffers().iter().all(in_place), "copied");
        }
        add(totals, &batch);
        rows += batch.num_rows();
    }
    Ok(rows)
}

async fn shuffle(process: u64, cores: &Cores, link: Link) -> Result<()> {
    let (mut totals, mut expected) = (Totals::new(), Totals::new());
    for number in 0..BATCHES {
        add(&mut totals, &trades(process, number, process)?);
    }
    // Both at once: if each process sent first, each would wait for the other's credit.
    let ((), rows) = tokio::try_join!(
        send(process, link.writer("trades")?),
        receive(link.reader("trades")?, &mut totals),
    )?;
    link.close().await?;

    for number in 0..BATCHES {
        add(&mut expected, &trades(0, number, process)?);
        add(&mut expected, &trades(1, number, process)?);
    }
    let copied = cores.node().metrics().counters.copied_bytes;
    ensure!(totals == expected, "the totals are wrong");
    ensure!(copied == 0, "the transport copied {copied} bytes");
    println!("process {process}: {rows} rows read in place, {copied} bytes copied");
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let cores = Cores::start(Config::default())?;
    if let Some(address) = env::args().nth(1) {
        let link = cores.connect(address.parse::<SocketAddr>()?).await?;
        return shuffle(1, &cores, link).await;
    }
    let mut other = Command::new(env::current_exe()?)
        .arg(cores.listen("127.0.0.1:0")?.to_string())
        .spawn()?;
    shuffle(0, &cores, cores.accept().await?).await?;
    ensure!(other.wait()?.success(), "process 1 failed");
    Ok(())
}
