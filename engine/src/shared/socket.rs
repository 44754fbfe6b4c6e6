//! The Unix socket where two processes meet. It keeps messages apart, and no call on it blocks.

use std::fs::{self, File, Permissions};
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{io, mem, thread};

use socket2::{Domain, SockAddr, Socket, Type};

use crate::process::Process;
use crate::reactor::sys;

/// The kernel cuts this down to `net.core.somaxconn`.
const BACKLOG: i32 = 4096;
const MAX_PATH_BYTES: usize = 107;
const MAX_DESCRIPTORS: usize = 4;

/// Room for one control message of `MAX_DESCRIPTORS`.
#[repr(C)]
struct Rights {
    header: libc::cmsghdr,
    descriptors: [RawFd; MAX_DESCRIPTORS],
}

fn open() -> io::Result<Socket> {
    Socket::new(Domain::UNIX, Type::SEQPACKET.nonblocking(), None)
}

/// A path that starts with `@` is in the abstract namespace.
fn address_of(path: &str) -> io::Result<SockAddr> {
    if path.is_empty() || path.len() > MAX_PATH_BYTES || path.contains('\0') {
        let rule = format!("a socket's path has 1 to {MAX_PATH_BYTES} bytes, none of them zero");
        let cause = format!("{rule}, and this one has {}", path.len());
        return Err(io::Error::new(io::ErrorKind::InvalidInput, cause));
    }
    match path.strip_prefix('@') {
        Some(name) => SockAddr::unix(format!("\0{name}")),
        None => SockAddr::unix(path),
    }
}

/// Who a process was when it connected or began to listen, in this process's namespaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Credentials {
    /// `None` if this process cannot see it.
    pub pid: Option<u32>,
    /// Its effective user.
    pub uid: u32,
    /// Its effective group.
    pub gid: u32,
}

impl Credentials {
    /// Whether it has this process's effective user.
    pub fn is_own_user(&self) -> bool {
        // SAFETY: the call takes no argument.
        self.uid == unsafe { libc::geteuid() }
    }

    /// A descriptor that becomes readable when the process ends, if the kernel gives one.
    pub fn watch_exit(&self) -> Option<OwnedFd> {
        // SAFETY: the call takes no pointer and opens a descriptor.
        unsafe { sys::descriptor(libc::syscall(libc::SYS_pidfd_open, self.pid?, 0) as i32) }.ok()
    }
}

/// A listening socket. Dropping it removes its file.
pub struct UnixListener {
    socket: Socket,
    /// The file and its inode.
    file: Option<(PathBuf, u64)>,
    process: Process,
}

impl UnixListener {
    /// Listens at `path`. A socket that nobody listens on is replaced, and nothing else ever is.
    /// The file lets only its owner connect, unless `for_all_users`.
    pub fn bind(path: &str, for_all_users: bool) -> io::Result<UnixListener> {
        let (address, socket) = (address_of(path)?, open()?);
        let mut listener = UnixListener {
            socket,
            file: None,
            process: Process::current(),
        };
        if path.starts_with('@') {
            listener.socket.bind(&address)?;
            return listener.socket.listen(BACKLOG).map(|()| listener);
        }
        let path = std::path::absolute(path)?;
        // Until it listens, a new socket looks stale to another process that starts with it.
        let _turn = lock_folder_of(&path);
        match listener.socket.bind(&address) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
                match remove_if_stale(&path, &address) {
                    // The last listener has just removed it.
                    Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                    result => result?,
                }
                listener.socket.bind(&address)?;
            }
            result => result?,
        }
        listener.file = Some((path.clone(), fs::symlink_metadata(&path)?.ino()));
        let mode = if for_all_users { 0o666 } else { 0o600 };
        fs::set_permissions(&path, Permissions::from_mode(mode))?;
        listener.socket.listen(BACKLOG).map(|()| listener)
    }

    /// The next connection. Fails with `WouldBlock` if there is none.
    pub fn accept(&self) -> io::Result<UnixConnection> {
        let (socket, _) = (self.socket).accept4(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK)?;
        Ok(UnixConnection::new(socket))
    }
}

/// Anyone who can read the folder can hold its lock, so this waits only briefly.
fn lock_folder_of(path: &Path) -> Option<File> {
    // Opening a pipe in its place would block.
    let mut options = File::options();
    let options = options.read(true).custom_flags(libc::O_DIRECTORY);
    let folder = options.open(path.parent()?).ok()?;
    for _ in 0..100 {
        match folder.try_lock() {
            Err(fs::TryLockError::WouldBlock) => thread::sleep(Duration::from_millis(1)),
            _ => break,
        }
    }
    Some(folder)
}

fn remove_if_stale(path: &Path, address: &SockAddr) -> io::Result<()> {
    let in_use = |cause| Err(io::Error::new(io::ErrorKind::AddrInUse, cause));
    if !fs::symlink_metadata(path)?.file_type().is_socket() {
        return in_use("a file that is no socket has that path. Remove it, or choose another path");
    }
    match open()?.connect(address) {
        Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => fs::remove_file(path),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Err(error),
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            in_use("another user's socket has that path. Remove it if nobody listens there")
        }
        _ => in_use("a process listens there already. Stop it, or choose another path"),
    }
}

impl AsFd for UnixListener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Drop for UnixListener {
    fn drop(&mut self) {
        if let Some((path, inode)) = self.file.as_ref().filter(|_| self.process.is_current())
            && fs::symlink_metadata(path).is_ok_and(|file| file.ino() == *inode)
        {
            // A file that stays is replaced by the next listener.
            let _ = fs::remove_file(path);
        }
    }
}

/// One end of a connection. In a forked child it sends nothing.
pub struct UnixConnection {
    socket: Socket,
    process: Process,
}

impl UnixConnection {
    fn new(socket: Socket) -> UnixConnection {
        let process = Process::current();
        UnixConnection { socket, process }
    }

    /// Fails if no socket can have that path.
    pub fn check_path(path: &str) -> io::Result<()> {
        address_of(path).map(drop)
    }

    /// Whether a receive failed because this process can open no more descriptors.
    pub fn lacks_descriptors(error: &io::Error) -> bool {
        error.raw_os_error() == Some(libc::EMFILE)
    }

    /// Connects at once, or fails.
    pub fn connect(path: &str) -> io::Result<UnixConnection> {
        let (address, socket) = (address_of(path)?, open()?);
        socket.connect(&address)?;
        Ok(UnixConnection::new(socket))
    }

    /// Who is at the other end, on the kernel's word.
    pub fn peer(&self) -> io::Result<Credentials> {
        let (mut peer, mut len) = (
            libc::ucred {
                pid: 0,
                uid: 0,
                gid: 0,
            },
            size_of::<libc::ucred>() as _,
        );
        let (fd, value) = (self.socket.as_raw_fd(), (&raw mut peer).cast());
        // SAFETY: the value is as long as stated.
        sys::status(unsafe {
            libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEERCRED, value, &mut len)
        })?;
        Ok(Credentials {
            pid: u32::try_from(peer.pid).ok().filter(|pid| *pid > 0),
            uid: peer.uid,
            gid: peer.gid,
        })
    }

    /// Sends one message, with up to four descriptors.
    pub fn send(&self, bytes: &[u8], descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
        if !self.process.is_current() {
            return Err(io::ErrorKind::NotConnected.into());
        }
        assert!(descriptors.len() <= MAX_DESCRIPTORS);
        let mut vector = libc::iovec {
            iov_base: bytes.as_ptr().cast_mut().cast(),
            iov_len: bytes.len(),
        };
        // SAFETY: zeros are valid for both.
        let (mut message, mut rights): (libc::msghdr, Rights) = unsafe { mem::zeroed() };
        (message.msg_iov, message.msg_iovlen) = (&raw mut vector, 1);
        if !descriptors.is_empty() {
            let len = size_of::<libc::cmsghdr>() + size_of_val(descriptors);
            (rights.header.cmsg_level, rights.header.cmsg_type) =
                (libc::SOL_SOCKET, libc::SCM_RIGHTS);
            rights.header.cmsg_len = len as _;
            for (place, fd) in rights.descriptors.iter_mut().zip(descriptors) {
                *place = fd.as_raw_fd();
            }
            (message.msg_control, message.msg_controllen) = ((&raw mut rights).cast(), len as _);
        }
        // SAFETY: the message points to live buffers of the stated lengths, which are only read.
        sys::length(unsafe { libc::sendmsg(self.socket.as_raw_fd(), &message, libc::MSG_NOSIGNAL) })
            .map(drop)
    }

    /// Receives one message, cut to `bytes`, and returns its length: 0 once the peer sends no more.
    /// Its descriptors are added to `descriptors`, or else never opened.
    pub fn receive(
        &self,
        bytes: &mut [u8],
        descriptors: Option<&mut Vec<OwnedFd>>,
    ) -> io::Result<usize> {
        let mut vector = libc::iovec {
            iov_base: bytes.as_mut_ptr().cast(),
            iov_len: bytes.len(),
        };
        // SAFETY: zeros are valid for both.
        let (mut message, mut rights): (libc::msghdr, Rights) = unsafe { mem::zeroed() };
        (message.msg_iov, message.msg_iovlen) = (&raw mut vector, 1);
        if descriptors.is_some() {
            message.msg_control = (&raw mut rights).cast();
            message.msg_controllen = size_of::<Rights>() as _;
        }
        let fd = self.socket.as_raw_fd();
        // SAFETY: the message points to live buffers of the stated lengths.
        let mut receive =
            || sys::length(unsafe { libc::recvmsg(fd, &mut message, libc::MSG_CMSG_CLOEXEC) });
        let len = match receive() {
            // A peer that closed with messages unread is reported ahead of those that it sent.
            Err(error) if error.kind() == io::ErrorKind::ConnectionReset => receive(),
            result => result,
        }?;
        if let Some(descriptors) = descriptors {
            if (rights.header.cmsg_level, rights.header.cmsg_type)
                == (libc::SOL_SOCKET, libc::SCM_RIGHTS)
            {
                // The field is narrower in some C libraries.
                #[allow(clippy::unnecessary_cast)]
                let count = (rights.header.cmsg_len as usize - size_of::<libc::cmsghdr>())
                    / size_of::<RawFd>();
                let opened = rights.descriptors[..count].iter();
                // SAFETY: the kernel has just opened these, so they have no other owner.
                descriptors.extend(opened.map(|fd| unsafe { OwnedFd::from_raw_fd(*fd) }));
            }
            if message.msg_flags & libc::MSG_CTRUNC != 0 && descriptors.len() < MAX_DESCRIPTORS {
                return Err(io::Error::from_raw_os_error(libc::EMFILE));
            }
        }
        Ok(len)
    }

    /// Tells the peer that nothing more will be sent, even if a forked child has the socket too.
    pub fn finish(&self) {
        if self.process.is_current() {
            // This fails only if the connection is gone already.
            let _ = self.socket.shutdown(Shutdown::Write);
        }
    }
}

impl AsFd for UnixConnection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
