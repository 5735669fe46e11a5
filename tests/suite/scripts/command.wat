;; Echoes its stdin and exits with 7, unless the input asks for mischief.
(module
  (import "wasi_snapshot_preview1" "fd_read" (func $read (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
  (memory (export "memory") 1)
  (func $is (param i32) (result i32) (i32.eq (local.get 0) (i32.load8_u (i32.const 16))))
  (func (export "_start")
    (i32.store (i32.const 0) (i32.const 16))
    (i32.store (i32.const 4) (i32.const 100))
    (drop (call $read (i32.const 0) (i32.const 0) (i32.const 1) (i32.const 4)))
    (drop (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 8)))
    ;; "spin", "grow" and "trap"
    (loop (br_if 0 (call $is (i32.const 115))))
    (if (call $is (i32.const 103))
      (then (loop (br_if 0 (i32.ge_s (memory.grow (i32.const 100)) (i32.const 0)))) unreachable))
    (if (call $is (i32.const 116)) (then unreachable))
    (call $exit (i32.const 7))))
