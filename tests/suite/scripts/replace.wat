;; Makes an empty file called "new", and renames it to "private".
(module
  (import "wasi_snapshot_preview1" "path_open"
    (func $open (param i32 i32 i32 i32 i32 i64 i64 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "path_rename"
    (func $rename (param i32 i32 i32 i32 i32 i32) (result i32)))
  (memory (export "memory") 1)
  (data (i32.const 16) "new")
  (data (i32.const 32) "private")
  (func (export "_start")
    ;; Descriptor 3 is the workspace, flag 1 creates, and right 64 writes.
    (drop (call $open (i32.const 3) (i32.const 0) (i32.const 16) (i32.const 3) (i32.const 1)
      (i64.const 64) (i64.const 0) (i32.const 0) (i32.const 0)))
    (drop (call $rename (i32.const 3) (i32.const 16) (i32.const 3)
      (i32.const 3) (i32.const 32) (i32.const 7)))))
