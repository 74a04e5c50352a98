//! The file of users and passwords.

use crate::fixture::{AUTHORIZATION, Fixture, PING, post, read_credentials};
use base64::prelude::{BASE64_STANDARD, Engine};

#[test]
fn a_file_from_windows_with_comments_names_several_users() {
    let fixture = Fixture::http_for("\u{feff}ann:one\r\n\r\n#eve:old\r\nbob:t w#o\r\n");
    let status = |user: &str| {
        let header = format!("authorization: basic {}\r\n", BASE64_STANDARD.encode(user));
        fixture.send(post(PING).replace(AUTHORIZATION, &header)).response().status
    };
    assert_eq!(["ann:one", "bob:t w#o"].map(status), [200; 2]);
    assert_eq!(["bob:one", "#eve:old", "ann:one\r", ""].map(status), [401; 4]);
}

#[test]
fn a_file_that_others_can_use_is_refused() {
    for mode in [0o640, 0o604, 0o620] {
        assert!(read_credentials("a:b", mode).unwrap_err().to_string().contains("chmod 600"));
    }
    read_credentials("a:b", 0o400).unwrap();
}

#[test]
fn mistakes_are_named_and_secrets_are_not() {
    for (text, cause) in [
        ("", "no user"),
        ("# a:hunter2\n", "no user"),
        ("a:b\nhunter2\n", "line 2 has no colon"),
        (":hunter2", "line 1 has no user"),
        ("hunter2:\r\n", "line 1 has no password"),
    ] {
        let error = read_credentials(text, 0o600).unwrap_err().to_string();
        assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
    }
    let credentials = read_credentials("a:hunter2", 0o600).unwrap();
    assert_eq!(format!("{credentials:?}"), "Credentials { .. }");
}
