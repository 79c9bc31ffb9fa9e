//! Commands for Sidekiq's Redis, on their way to a Ruby thread that has Sidekiq's connections.

use std::cell::RefCell;

use jobgate::{BoxError, PushError};
use magnus::{RArray, Ruby};
use serde_json::Value as Json;
use tokio::sync::{mpsc::UnboundedSender, oneshot};

use crate::local::Local;

type Commands = Vec<Vec<Vec<u8>>>;
type Replies = Result<Json, PushError>;

#[magnus::wrap(class = "Jobgate::Native::Errand", free_immediately)]
pub struct Errand {
    /// They are taken when Ruby reads them, because the garbage collector does not know their size.
    commands: RefCell<Commands>,
    reply: RefCell<Local<oneshot::Sender<Replies>>>,
}

impl Errand {
    pub async fn run(errands: UnboundedSender<Self>, commands: Commands) -> Replies {
        let (reply, replies) = oneshot::channel();
        let _ = errands.send(Self { commands: commands.into(), reply: Local::new(reply).into() });
        replies.await.map_err(BoxError::from)?
    }

    /// False once the gate has stopped waiting.
    pub fn is_awaited(&self) -> bool {
        self.reply.borrow().get().is_some_and(|reply| !reply.is_closed())
    }

    pub fn commands(ruby: &Ruby, this: &Self) -> RArray {
        let command = |words: Vec<Vec<u8>>| ruby.ary_from_iter(words.iter().map(|word| ruby.str_from_slice(word)));
        ruby.ary_from_iter(this.commands.take().into_iter().map(command))
    }

    /// `replies` is a JSON array.
    pub fn answer(&self, replies: String) {
        self.reply(serde_json::from_str(&replies).map_err(|error| PushError::Failed(error.into())));
    }

    pub fn failed(&self, cause: String, may_have_run: bool) {
        self.reply(Err(if may_have_run { PushError::Failed } else { PushError::NotPushed }(cause.into())));
    }

    fn reply(&self, replies: Replies) {
        if let Some(reply) = self.reply.borrow_mut().take() {
            let _ = reply.send(replies);
        }
    }
}
