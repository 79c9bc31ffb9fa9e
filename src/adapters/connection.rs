//! The way to a runner's Redis: a link of the gate's own, or a client in another language.

use std::{fmt, sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use redis::{Arg, Cmd, FromRedisValue, Pipeline, Value};
use serde_json::Value as Json;

use crate::{
    PushError,
    redis::{DEFAULT_TIMEOUT, Failure, Link},
};

/// Sends commands, each a list of words, at most once, and gives the list of their replies.
pub(super) type Relay = dyn Fn(Vec<Vec<Vec<u8>>>) -> BoxFuture<'static, Result<Json, PushError>> + Send + Sync;

#[derive(Clone)]
pub(super) enum Connection {
    Own(Arc<Link>),
    /// It has no time-out but the one that the gate puts around each call of a queue.
    #[cfg_attr(not(feature = "sidekiq"), expect(dead_code, reason = "only Sidekiq has a client in another language"))]
    Relayed {
        address: Arc<str>,
        relay: Arc<Relay>,
    },
}

impl Connection {
    pub fn own(link: Link) -> Self {
        Self::Own(link.borrowing().into())
    }

    pub fn address(&self) -> String {
        match self {
            Self::Own(link) => link.address(),
            Self::Relayed { address, .. } => address.to_string(),
        }
    }

    pub fn timeout(&self) -> Duration {
        match self {
            Self::Own(link) => link.timeout(),
            Self::Relayed { .. } => DEFAULT_TIMEOUT,
        }
    }

    pub async fn command<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, Failure> {
        match self {
            Self::Own(link) => link.command(command).await,
            Self::Relayed { relay, .. } => relayed(&**relay, vec![words(command)]).await.map(|(reply,)| reply),
        }
    }

    #[allow(dead_code, reason = "each adapter is a feature")]
    pub async fn pipeline<T: FromRedisValue>(&self, pipeline: &Pipeline) -> Result<T, Failure> {
        self.try_pipeline(pipeline).await?
    }

    /// As `pipeline`. The outer error means that nothing was sent. A relay knows neither `atomic` nor `ignore`.
    pub async fn try_pipeline<T: FromRedisValue>(&self, pipeline: &Pipeline) -> Result<Result<T, Failure>, Failure> {
        match self {
            Self::Own(link) => link.try_pipeline(pipeline).await,
            Self::Relayed { relay, .. } => match relayed(&**relay, pipeline.cmd_iter().map(words).collect()).await {
                Err(failure) if !failure.in_doubt => Err(failure),
                sent => Ok(sent),
            },
        }
    }
}

fn words(command: &Cmd) -> Vec<Vec<u8>> {
    command.args_iter().filter_map(|word| if let Arg::Simple(word) = word { Some(word.into()) } else { None }).collect()
}

async fn relayed<T: FromRedisValue>(relay: &Relay, commands: Vec<Vec<Vec<u8>>>) -> Result<T, Failure> {
    let failure = |message, in_doubt| Failure { message, code: None, in_doubt };
    match relay(commands).await {
        Ok(replies) => redis::from_redis_value(value(replies)).map_err(|error| failure(error.to_string(), true)),
        Err(error) => Err(failure(error.to_string(), !matches!(error, PushError::NotPushed(_)))),
    }
}

fn value(reply: Json) -> Value {
    match reply {
        Json::Null => Value::Nil,
        Json::Bool(truth) => Value::Boolean(truth),
        Json::Number(number) => number.as_i64().map_or_else(|| value(number.to_string().into()), Value::Int),
        Json::String(text) => Value::BulkString(text.into()),
        Json::Array(items) => Value::Array(items.into_iter().map(value).collect()),
        Json::Object(map) => Value::Map(map.into_iter().map(|(key, item)| (value(key.into()), value(item))).collect()),
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Own(link) => link.fmt(f),
            Self::Relayed { address, .. } => f.write_str(address),
        }
    }
}
