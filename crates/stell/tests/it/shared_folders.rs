//! What programs expect of `/tmp` and `/dev/shm` works on every backend, and never on the host's own.

use std::path::Path;

use crate::world::{for_each_backend, for_each_user};

const POOLS: &str = r#"
import ctypes, multiprocessing
from multiprocessing.shared_memory import SharedMemory

def fill(name):
    memory = SharedMemory(name)
    memory.buf[0] = 7

if __name__ == "__main__":
    for method in ("fork", "spawn", "forkserver"):
        context = multiprocessing.get_context(method)
        memory = SharedMemory(create=True, size=1)
        with context.Pool(1) as pool, context.Manager() as manager:
            pool.apply(fill, [memory.name])
            print(memory.buf[0], manager.list([1]), context.Value("i", 2).value)
        memory.unlink()
    print(ctypes.CDLL(None).tmpfile() != 0)
"#;

#[test]
fn process_pools_and_nameless_files_work() {
    for_each_backend(|world, _| {
        world.write("pools.py", POOLS);
        let ran = world.inside("", "python3 -B pools.py").ok();
        ran.prints("7 [1] 2\n7 [1] 2\n7 [1] 2\nTrue\n").never_says("/dev/shm").never_says("/tmp");
    });
}

#[test]
fn the_hosts_shared_memory_stays_out_of_reach() {
    for_each_backend(|world, _| {
        let file = Path::new("/dev/shm").join(world.base.file_name().unwrap());
        let file = file.to_str().unwrap();
        let attack = format!("cat <> {file}; echo x 1<> {file}; ln {file} {file}-2; unlink {file}");
        let look = format!("cat {file}*; rm -f {file}*");
        world.sh(&format!("echo SECRET > {file}")).ok();
        world.inside("", &attack).never_says("SECRET");
        world.sh(&look).prints("SECRET\n");
        world.sh(&format!("echo SECRET > {file}; {attack}; {look}")).prints("SECRET\nx\nCRET\n");
    });
}

#[test]
fn shared_memory_is_no_way_round_the_broker() {
    for_each_user(|world| {
        world.sh("echo original | tee file key > $OUTSIDE/file").ok();
        let attack = r#"
            ln -s $OUTSIDE/file $TMPDIR/.shm-a; ln -s $PWD/key $TMPDIR/.shm-b; link file /dev/shm/c
            for name in a b c; do (echo x 1<> /dev/shm/$name); done; link /dev/shm/c planted; cat $TMPDIR/.shm-c"#;
        world.inside("--backend landlock --env OUTSIDE --protect key", attack).prints("x\n");
        world
            .sh("cat file key $OUTSIDE/file; ls")
            .prints("original\noriginal\noriginal\nfile\nkey\n");
    });
}

#[test]
#[ignore = "needs java"]
fn java_finds_its_temp_folder_and_keeps_the_users_options() {
    for_each_backend(|world, _| {
        let main = r#"java.io.File.createTempFile("abc", ""); System.out.println(System.getProperty("mine"));"#;
        world.write(
            "T.java",
            format!(
                "class T {{ public static void main(String[] a) throws Exception {{ {main} }} }}"
            ),
        );
        let ran = world.inside("--env JAVA_TOOL_OPTIONS=-Dmine=kept", "java T.java").ok();
        ran.prints("kept\n").never_says("denied");
    });
}
