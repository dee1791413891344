//! Batches of writes or reads on a link, in which the server's CPU has no part.

use anyhow::Result;
use rcgate::link::{Direction, LinkOptions, Rights, Transfer};

use super::control::Control;
use super::host::Host;
use super::job::{Job, WorkerSetup};
use super::linked::LinkEnd;
use super::timing::Worker;

pub fn start(
    mut setup: WorkerSetup<'_>,
    job: Job,
    direction: Direction,
) -> Result<Box<dyn Worker>> {
    let end = LinkEnd::connect(&mut setup, job, LinkOptions::default())?;
    let remote = end.link.import(&setup.control.result::<Vec<u8>>()?)?;
    let objects = end.numbers().map(|number| end.object(number)).collect::<Result<Vec<_>>>()?;
    Ok(end.into_worker(setup.control, move |end| {
        let transfers = objects.chunks(1).map(|local| Transfer {
            local,
            remote: &remote,
            offset: local[0].offset(),
        });
        let batch = Vec::from_iter(transfers);
        match direction {
            Direction::Write => end.link.write(&batch, None, 0.into())?,
            Direction::Read => end.link.read(&batch, 0.into())?,
        }
        end.done().map(drop)
    }))
}

pub fn serve(host: &Host, control: &mut Control, job: Job) -> Result<()> {
    let exposing = LinkOptions { exposes: true, ..LinkOptions::default() };
    let (end, mut descriptor) = (LinkEnd::accept(host, control, job, |_| exposing)?, Vec::new());
    end.link.expose(end.objects.region(), Rights::ReadWrite)?.encode(&mut descriptor);
    control.reply(descriptor)?;
    end.serve(control, |_| Ok(()))
}
