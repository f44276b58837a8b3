//! Configuration files, and the settings of a whole database.

use penstock::{Database, Settings};

use super::{answer, failure, run};

fn loaded(text: &[u8]) -> penstock::Result<(Settings, Vec<String>)> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("main.json"), text).unwrap();
    std::fs::write(
        folder.path().join("more.json"),
        r#"{"nodeInfoLoggingSec": 9, "spoolMemoryGb": 2}"#,
    )
    .unwrap();
    let mut settings = Settings::default();
    settings.load(&folder.path().join("main.json")).map(|warnings| (settings, warnings))
}

fn values<const N: usize>(settings: &Settings, names: [&str; N]) -> [String; N] {
    names.map(|name| settings.get(name).unwrap().1)
}

#[test]
fn a_sectioned_file_loads_however_it_was_saved() {
    let text = r#"{
        "compileFlags": {},
        "runtimeFlags": {"insertParsers": 16},
        // Often.
        "runtimeGlobalFlags": {
            "nodeInfoLoggingSec": 5,
            "logFileRotateTimeFrequency": "weekly",
            "logMaxFilesSizeMB": 20,
        },
        "server": {"gpu": 0, "port": 5000, "cluster": "/srv/cluster", "licensePath": "/etc/license.enc"}
    }"#;
    for text in [
        text.to_owned(),
        format!("\u{feff}{}\r\n", text.replace('\n', "\r\n")),
        text.replace("    ", "\u{a0}"),
    ] {
        let (settings, warnings) = loaded(text.as_bytes()).unwrap();
        let names = [
            "nodeInfoLoggingSec",
            "logFileRotateTimeFrequency",
            "logMaxFileSizeMB",
            "gpuAdapter",
            "listen",
        ];
        assert_eq!(values(&settings, names), ["5", "weekly", "20", "0", "127.0.0.1:5000"]);
        assert_eq!(settings.folder(), Some("/srv/cluster".as_ref()));
        assert!(
            matches!(&warnings[..], [a, b] if a.contains("insertParsers") && b.contains("licensePath")),
            "{warnings:?}"
        );
    }
}

#[test]
fn a_flat_file_brings_its_second_file() {
    let text = r#"{"port": 5001, "machineIP": "10.0.0.7", "useConfigIP": USE, "limitQueryMemoryGB": 8,
        "legacyConfigFilePath": "more.json", "logFormat": "json"}"#;
    for (uses_address, listen) in [("true", "10.0.0.7:5001"), ("false", "127.0.0.1:5001")] {
        let (settings, _) = loaded(text.replace("USE", uses_address).as_bytes()).unwrap();
        let names =
            ["listen", "limitQueryMemoryGB", "nodeInfoLoggingSec", "spoolMemoryGB", "logFormat"];
        assert_eq!(values(&settings, names), [listen, "8", "9", "2", "json"]);
    }
}

#[test]
fn a_bad_file_is_refused_with_its_cause() {
    for (text, cause) in [
        (&b"{\"device\": \"tpu\"}"[..], "device cannot be 'tpu'"),
        (b"{\"port\": 70000}", "listen cannot be"),
        (b"{\n\"a\": 1 \"b\": 2}", "line 2"),
        (b"[]", "not a JSON object"),
        (b"", "not a JSON object"),
        (b"\xff\xfe{\0}\0", "UTF-8"),
    ] {
        let error = loaded(text).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn every_setting_takes_the_value_that_it_shows() {
    let mut settings = Settings::default();
    for (name, value) in Settings::default().iter() {
        settings.set(name, &value).unwrap();
        assert_eq!(settings.get(name).unwrap().1, value);
    }
}

#[test]
fn set_global_lasts_until_closing_and_alter_system_beyond() {
    let folder = tempfile::tempdir().unwrap();
    let open =
        |given: &[_]| Database::open(folder.path(), penstock_tests::settings(given)).unwrap();
    let shown = "SELECT current_setting('chunkRows'), current_setting('device'), current_setting('maxConnections')";
    {
        let database = open(&[]);
        let (mut admin, mut other) = (database.connect(), database.connect());
        run(&mut other, "SET device = gpu");
        run(
            &mut admin,
            "SET GLOBAL device = cpu; ALTER SYSTEM SET chunkRows = 5; ALTER SYSTEM SET maxConnections TO 9",
        );
        assert_eq!(
            [answer(&mut admin, shown), answer(&mut other, shown)],
            ["5 cpu 200", "5 gpu 200"]
        );
        run(&mut other, "RESET device");
        assert_eq!(answer(&mut other, shown), "5 cpu 200");
        assert_eq!(failure(&mut admin, "SET maxConnections = 1").sqlstate(), "55P02");
        assert_eq!(failure(&mut admin, "ALTER SYSTEM SET chunkRows = 0").sqlstate(), "22023");
    }
    assert_eq!(answer(&mut open(&[]).connect(), shown), "5 auto 9");
    assert_eq!(answer(&mut open(&[("chunkRows", "6")]).connect(), shown), "6 auto 9");
    run(&mut open(&[]).connect(), "ALTER SYSTEM RESET ALL");
    assert_eq!(answer(&mut open(&[]).connect(), shown), "1048576 auto 200");
}
