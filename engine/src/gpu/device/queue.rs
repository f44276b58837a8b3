//! The one thread that submits and polls. Statements hand it recorded work, in turn.
//!
//! Invariant: work runs and is answered in the order it was handed in, and every ticket gets an
//! answer, by which time the work's memories have been let go.

use std::collections::VecDeque;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use penstock_shaders::abi::STATUS_WORDS;

use super::Guarded;
use super::encode::{Command, Encoding, Frame};
use crate::gpu::GpuError;

/// How long new work may sit while the thread waits for old.
const POLL_INTERVAL: Duration = Duration::from_millis(1);
const MAX_SPARE_FRAMES: usize = 8;

pub struct Queue {
    jobs: Option<Sender<Job>>,
    thread: Option<JoinHandle<()>>,
}

/// Work that was handed in.
pub struct Ticket(Receiver<Result<Completion, GpuError>>);

pub struct Completion {
    /// What the submission's kernels reported, added up.
    pub status: [u32; STATUS_WORDS as usize],
    /// What its [`Command::Read`]s read.
    pub data: Vec<u32>,
    /// From when the device was free to start it, until it was done.
    pub time: Duration,
}

struct Job {
    commands: Vec<Command>,
    reply: Sender<Result<Completion, GpuError>>,
}

struct Submitted {
    job: Job,
    index: Option<wgpu::SubmissionIndex>,
    frame: Frame,
    result_bytes: u64,
    at: Instant,
}

struct Worker {
    guarded: Guarded,
    queue: wgpu::Queue,
    running: VecDeque<Submitted>,
    spare_frames: Vec<Frame>,
    last_done: Instant,
}

impl Queue {
    pub fn start(guarded: Guarded, queue: wgpu::Queue) -> Result<Queue, GpuError> {
        let (jobs, received) = mpsc::channel();
        let (running, spare_frames) = Default::default();
        let worker = Worker { guarded, queue, running, spare_frames, last_done: Instant::now() };
        let thread =
            thread::Builder::new().name("penstock-gpu".into()).spawn(move || worker.run(&received));
        let refused = |error: std::io::Error| GpuError::Refused {
            action: "start its thread",
            reason: error.to_string(),
        };
        Ok(Queue { jobs: Some(jobs), thread: Some(thread.map_err(refused)?) })
    }

    pub fn submit(&self, commands: Vec<Command>) -> Ticket {
        let (reply, answer) = mpsc::channel();
        // If the thread is gone the job is dropped, and the ticket says so.
        self.jobs
            .iter()
            .zip([Job { commands, reply }])
            .for_each(|(jobs, job)| drop(jobs.send(job)));
        Ticket(answer)
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.jobs = None;
        drop(self.thread.take().map(JoinHandle::join));
    }
}

impl Ticket {
    pub fn wait(self) -> Result<Completion, GpuError> {
        let stopped = |_| Err(GpuError::Lost { reason: "its thread has stopped".to_owned() });
        self.0.recv().unwrap_or_else(stopped)
    }
}

impl Worker {
    fn run(mut self, jobs: &Receiver<Job>) {
        loop {
            let next = match self.running.is_empty() {
                true => jobs.recv().map_err(|_| TryRecvError::Disconnected),
                false => jobs.try_recv(),
            };
            match next {
                Ok(job) => {
                    self.submit(job);
                    self.answer_oldest(Duration::ZERO);
                }
                Err(_) if self.running.is_empty() => return,
                Err(_) => self.answer_oldest(POLL_INTERVAL),
            }
        }
    }

    fn submit(&mut self, job: Job) {
        let encoding = Encoding::new(&job.commands);
        let result_bytes = encoding.result_bytes;
        let submitted = encoding.frame(&self.guarded, self.spare_frames.pop()).and_then(|frame| {
            let commands = self.guarded.attempt("record its work", 0, |device| {
                Ok(encoding.encode(device, &self.queue, &frame))
            })?;
            let at = Instant::now();
            let index = self.guarded.attempt("start its work", 0, |_| {
                let index = self.queue.submit([commands]);
                // A failure shows when the results are read.
                frame.results.map_async(wgpu::MapMode::Read, ..result_bytes, drop);
                for command in &job.commands {
                    if let Command::Upload { from, .. } = command {
                        from.map_again();
                    }
                }
                Ok(index)
            })?;
            Ok((frame, index, at))
        });
        match submitted {
            Ok((frame, index, at)) => {
                self.running.push_back(Submitted { job, index, frame, result_bytes, at })
            }
            Err(error) => {
                // Work handed in later may build on this, and must not be answered first.
                while !self.running.is_empty() {
                    self.answer_oldest(POLL_INTERVAL);
                }
                job.answer(Err(error));
            }
        }
    }

    /// Waits up to `timeout` for the oldest submission, and answers it if it is done.
    fn answer_oldest(&mut self, timeout: Duration) {
        let Some(oldest) = self.running.front() else { return };
        let wait =
            wgpu::PollType::Wait { submission_index: oldest.index.clone(), timeout: Some(timeout) };
        let words = self.guarded.attempt("finish its work", 0, |device| match device.poll(wait) {
            Err(wgpu::PollError::Timeout) => Ok(None),
            Err(error) => Err(error.to_string()),
            Ok(_) => {
                let done = Instant::now();
                let mapped = oldest.frame.results.get_mapped_range(..oldest.result_bytes);
                let mapped = mapped.map_err(|error| error.to_string())?;
                let (status, data) =
                    bytemuck::cast_slice::<u8, u32>(&mapped).split_at(STATUS_WORDS as usize);
                let time = done - oldest.at.max(self.last_done);
                let completion = Completion {
                    status: std::array::from_fn(|at| status[at]),
                    data: data.to_vec(),
                    time,
                };
                drop(mapped);
                oldest.frame.results.unmap();
                Ok(Some((completion, done)))
            }
        });
        let Some(result) = words.transpose() else { return };
        let Some(Submitted { job, frame, .. }) = self.running.pop_front() else { return };
        job.answer(result.map(|(completion, done)| {
            self.last_done = done;
            if self.spare_frames.len() < MAX_SPARE_FRAMES {
                self.spare_frames.push(frame);
            }
            completion
        }));
    }
}

impl Job {
    fn answer(self, result: Result<Completion, GpuError>) {
        drop(self.commands);
        // No one listens once a statement has failed.
        drop(self.reply.send(result));
    }
}
