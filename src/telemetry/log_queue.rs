//! Carries log lines to standard error on a thread of its own, so that a full pipe blocks nothing else.
//!
//! tracing-appender would do, but when its queue is full at exit it prints to standard output, often the same pipe.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

/// Some thousands of lines.
const MAX_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct LogQueue {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    lines: VecDeque<Vec<u8>>,
    /// Includes the line that is being written.
    unwritten_bytes: usize,
    dropped_lines: u64,
}

impl LogQueue {
    pub fn dropped_lines(&self) -> u64 {
        self.state.lock().dropped_lines
    }

    pub fn push(&self, line: &[u8]) {
        let mut state = self.state.lock();
        if state.unwritten_bytes >= MAX_BYTES {
            state.dropped_lines += 1;
            return;
        }
        state.unwritten_bytes += line.len();
        state.lines.push_back(line.to_vec());
        self.changed.notify_all();
    }

    /// Never ends.
    pub fn write_to(&self, mut output: impl Write) {
        loop {
            let line = self.next_line();
            let written = output.write_all(&line);
            let mut state = self.state.lock();
            state.unwritten_bytes -= line.len();
            state.dropped_lines += u64::from(written.is_err());
            self.changed.notify_all();
        }
    }

    fn next_line(&self) -> Vec<u8> {
        let mut state = self.state.lock();
        loop {
            match state.lines.pop_front() {
                Some(line) => return line,
                None => self.changed.wait(&mut state),
            }
        }
    }

    pub fn flush_within(&self, patience: Duration) {
        self.changed.wait_while_for(&mut self.state.lock(), |state| state.unwritten_bytes > 0, patience);
    }
}

/// The logger writes each line in one piece.
impl Write for &LogQueue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.push(line);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::sync::Arc;
    use std::thread;

    use super::*;

    #[test]
    fn lines_past_the_cap_are_counted_and_the_rest_come_out_in_order() {
        let queue = Arc::new(LogQueue::default());
        let lines: Vec<_> = (0..1_030).map(|number| format!("{number:1023}\n")).collect();
        lines.iter().for_each(|line| queue.push(line.as_bytes()));
        queue.flush_within(Duration::from_millis(1));
        assert_eq!(queue.dropped_lines(), 6);

        let (mut reader, writer) = io::pipe().unwrap();
        let writing = queue.clone();
        thread::spawn(move || writing.write_to(writer));
        let mut written = vec![0; MAX_BYTES];
        reader.read_exact(&mut written).unwrap();
        assert!(written == lines[..1_024].concat().as_bytes());

        drop(reader);
        queue.push(b"nobody reads this\n");
        queue.flush_within(Duration::from_secs(60));
        assert_eq!(queue.dropped_lines(), 7);
    }
}
