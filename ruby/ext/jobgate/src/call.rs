//! A future that a Ruby thread polls. Between polls the thread waits on a socket, as for any I/O: it
//! does not hold Ruby's lock, and it can be interrupted.

use std::{
    cell::{Cell, RefCell},
    io::{self, Read, Write},
    os::{fd::AsRawFd, unix::net::UnixStream},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Wake, Waker},
};

use magnus::{Error, IntoValue, Ruby, Value};
use tokio::runtime::Handle;

use crate::{error, local::Local};

/// A socket that becomes readable when a call should be polled again.
#[magnus::wrap(class = "Jobgate::Native::Bell", free_immediately)]
pub struct Bell(Arc<Sockets>);

/// The waker keeps both ends, so that a late wake never writes to a closed socket.
struct Sockets {
    heard: UnixStream,
    rung: UnixStream,
}

impl Wake for Sockets {
    fn wake(self: Arc<Self>) {
        // A socket that is too full to write to is readable already.
        let _ = (&self.rung).write(&[0]);
    }
}

impl Bell {
    pub fn open(ruby: &Ruby) -> Result<Self, Error> {
        let open = || {
            let (heard, rung) = UnixStream::pair()?;
            heard.set_nonblocking(true)?;
            rung.set_nonblocking(true)?;
            io::Result::Ok(Self(Arc::new(Sockets { heard, rung })))
        };
        open().map_err(|cause| error::of_system(ruby, &cause))
    }

    pub fn fileno(&self) -> i32 {
        self.0.heard.as_raw_fd()
    }

    pub fn clear(&self) {
        let _ = (&self.0.heard).read(&mut [0; 64]);
    }
}

/// What a future gave, not yet made into a Ruby object.
type Output = Box<dyn FnOnce(&Ruby) -> Result<Value, Error> + Send>;

struct Work {
    future: Pin<Box<dyn Future<Output = Output> + Send>>,
    /// It drives the future's timers, and runs what the future spawns.
    runtime: Handle,
}

#[magnus::wrap(class = "Jobgate::Native::Call", free_immediately)]
pub struct Call {
    work: RefCell<Local<Work>>,
    output: Cell<Option<Output>>,
}

impl Call {
    pub fn new<T: IntoValue + Send + 'static>(
        runtime: &Handle,
        future: impl Future<Output = Result<T, jobgate::Error>> + Send + 'static,
    ) -> Self {
        let future = Box::pin(async {
            let result = future.await;
            Box::new(|ruby: &Ruby| {
                result.map(|value| value.into_value_with(ruby)).map_err(|cause| error::of_gate(ruby, &cause))
            }) as Output
        });
        Self { work: Local::new(Work { future, runtime: runtime.clone() }).into(), output: Cell::new(None) }
    }

    /// Returns whether the call is over. If it is not, the bell will ring.
    pub fn poll(&self, bell: &Bell) -> bool {
        self.advance(&Waker::from(bell.0.clone()))
    }

    /// Returns whether the call is over.
    pub fn advance(&self, waker: &Waker) -> bool {
        let mut work = self.work.borrow_mut();
        let Some(Work { future, runtime }) = work.get_mut() else { return true };
        let _entered = runtime.enter();
        let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(waker)) else { return false };
        self.output.set(Some(output));
        true
    }

    pub fn result(ruby: &Ruby, this: &Self) -> Result<Value, Error> {
        this.output.take().ok_or_else(|| error::of_fork(ruby))?(ruby)
    }

    /// Drops the future now, with what the library's method says of that.
    pub fn cancel(&self) {
        if let Some(Work { future, runtime }) = self.work.borrow_mut().take() {
            let _entered = runtime.enter();
            drop((future, self.output.take()));
        }
    }
}
