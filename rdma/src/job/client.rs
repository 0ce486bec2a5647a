//! A rank's line to the [`Coordinator`](super::Coordinator).

use std::collections::HashMap;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Condvar, Mutex};

use super::frame::{EVERY_GROUP, Frame, Invitation, Kind, MAX_BLOB, is_same_user};
use super::{Bootstrap, Group, Mourner};
use crate::error::error;
use crate::event::dead_rank;
use crate::thread::{lock, spawn};
use crate::{Error, Rank, Result, settings};

pub(super) struct Client {
    line: Arc<Line>,
    rank: Rank,
    job_key: u32,
}

struct Line {
    stream: UnixStream,
    writing: Mutex<()>,
    inbox: Mutex<Inbox>,
    answered: Condvar,
}

#[derive(Default)]
struct Inbox {
    answers: HashMap<Group, Frame>,
    losses: Vec<(Group, Rank)>,
    mourners: HashMap<Group, Mourner>,
    cut: bool,
}

impl Client {
    pub fn connect(invitation: &Invitation, rank: Rank, size: u32) -> Result<Client> {
        let action = format!("reach the launcher that {} names", settings::JOB);
        let stream = invitation
            .address()
            .and_then(|address| UnixStream::connect_addr(&address))
            .map_err(Error::during(&action))?;
        if !is_same_user(&stream) {
            return Err(error!(Invalid, "cannot {action}: another user runs it"));
        }
        let welcome = Frame::new(Kind::Hello, EVERY_GROUP, rank, invitation.greeting(size))
            .write(&stream)
            .and_then(|()| Frame::read(&stream, MAX_BLOB))
            .map_err(Error::during(&action))?;
        outcome(welcome)?;
        let (writing, inbox, answered) = Default::default();
        let line = Arc::new(Line { stream, writing, inbox, answered });
        let listener = line.clone();
        spawn("toroid-job", move || listener.listen(rank, size))?;
        Ok(Client { line, rank, job_key: invitation.name as u32 })
    }

    fn ask(&self, kind: Kind, group: Group, blob: &[u8]) -> Result<Vec<u8>> {
        self.tell(kind, group, blob);
        let unanswered = |inbox: &mut Inbox| !inbox.cut && !inbox.answers.contains_key(&group);
        let inbox = self.line.answered.wait_while(lock(&self.line.inbox), unanswered);
        let answer = inbox.unwrap_or_else(|poisoned| poisoned.into_inner()).answers.remove(&group);
        outcome(answer.ok_or_else(|| error!(PeerDead, "the job's launcher has gone"))?)
    }

    fn tell(&self, kind: Kind, group: Group, blob: &[u8]) {
        let _turn = lock(&self.line.writing);
        // A line that is cut is noticed by its listener.
        let _ = Frame::new(kind, group, self.rank, blob).write(&self.line.stream);
    }

    fn unwatch(&self, group: Group) {
        let mut inbox = lock(&self.line.inbox);
        inbox.mourners.remove(&group);
        inbox.losses.retain(|(lost_from, _)| *lost_from != group);
    }
}

fn outcome(answer: Frame) -> Result<Vec<u8>> {
    match answer.kind {
        Kind::Bereaved => Err(dead_rank(answer.rank)),
        Kind::Refused => Err(error!(Invalid, "{}", String::from_utf8_lossy(&answer.body))),
        _ => Ok(answer.body),
    }
}

impl Line {
    fn listen(&self, own_rank: Rank, size: u32) {
        while let Ok(frame) = Frame::read(&self.stream, MAX_BLOB * size as usize) {
            if frame.kind == Kind::Gone {
                self.mourn(frame.group, frame.rank);
            } else {
                lock(&self.inbox).answers.insert(frame.group, frame);
                self.answered.notify_all();
            }
        }
        lock(&self.inbox).cut = true;
        self.answered.notify_all();
        // With no launcher, a death would go unreported and leave this rank waiting for ever.
        if !lock(&self.inbox).mourners.is_empty() {
            let others = (0..size).map(Rank).filter(|rank| *rank != own_rank);
            others.for_each(|rank| self.mourn(EVERY_GROUP, rank));
        }
    }

    fn mourn(&self, group: Group, rank: Rank) {
        let mut inbox = lock(&self.inbox);
        inbox.losses.push((group, rank));
        let concerned =
            inbox.mourners.iter().filter(|(own, _)| [**own, EVERY_GROUP].contains(&group));
        let mourners: Vec<_> = concerned.map(|(_, mourner)| mourner.clone()).collect();
        drop(inbox);
        mourners.iter().for_each(|mourner| mourner(rank));
    }
}

impl Bootstrap for Client {
    fn job_key(&self) -> u32 {
        self.job_key
    }

    fn allgather(&self, group: Group, blob: &[u8]) -> Result<Vec<u8>> {
        self.ask(Kind::Gather, group, blob)
    }

    fn watch(&self, group: Group, mourner: Mourner) {
        let mut inbox = lock(&self.line.inbox);
        inbox.mourners.insert(group, mourner.clone());
        let losses = inbox.losses.clone();
        drop(inbox);
        let own =
            losses.into_iter().filter(|(lost_from, _)| [group, EVERY_GROUP].contains(lost_from));
        own.for_each(|(_, rank)| mourner(rank));
    }

    fn close(&self, group: Group) -> Result<()> {
        self.ask(Kind::Close, group, &[])?;
        self.unwatch(group);
        Ok(())
    }

    fn abandon(&self, group: Group) {
        self.unwatch(group);
        self.tell(Kind::Gone, group, &[]);
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let _ = self.line.stream.shutdown(Shutdown::Both);
    }
}
