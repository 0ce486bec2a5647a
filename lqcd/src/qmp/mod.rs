//! QMP. `abi` converts arguments and errors; the rest knows nothing of C's calling conventions.

mod abi;
mod arguments;
mod channel;
mod communicator;
mod matching;
mod messenger;
mod peers;
mod pieces;
mod pool;
mod topology;

#[cold]
fn invalid(message: impl std::fmt::Display) -> toroid_rdma::Error {
    toroid_rdma::Error::new(toroid_rdma::ErrorKind::Invalid, message)
}
