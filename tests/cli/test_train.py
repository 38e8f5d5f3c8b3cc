def test_train_sends_the_user_to_the_audit_and_not_to_a_release(run):
    code, printed = run("train", "--epochs", 2, "--out", "my model")
    assert code == 0
    assert "Ship" not in printed and "not been audited" in printed
    assert printed.endswith("Next: privguard audit 'my model'\n")
