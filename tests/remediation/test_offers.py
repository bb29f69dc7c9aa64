import pytest

from gemma_forge.errors import RefusalError
from gemma_forge.record.enums import Actor
from gemma_forge.remediation.planning import offers
from tests.support.world import World, sound

SSHD = ["sshd_set_a", "sshd_set_b", "sshd_set_c", "sshd_set_d"]


def test_stages_come_in_their_order():
    expected = [
        "ensure_redhat_gpgkey_installed",
        "package_aide_installed",
        "enable_authselect",
        "accounts_tmout",
        "package_firewalld_installed",
        "no_vendor_fix",
        "aide_build_database",
        "audit_rules_immutable",
        "sudo_remove_nopasswd",
    ]
    world = World(sound(*sorted(expected)) | {"no_vendor_fix": None})
    seen = []
    while listed := offers.on_offer(world.worklist):
        seen += world.operations.defer(Actor.POLICY, listed[0].name, "next")
    assert seen == expected


def test_large_families_get_a_glob_and_small_ones_share_an_offer():
    family = tuple(f"sshd_set_{n:02}" for n in range(23))
    world = World(sound("banner", "chronyd_x", *family))
    assert offers.on_offer(world.worklist) == [
        offers.Offer("sshd_set_*", family),
        offers.Offer("other_rules", ("banner", "chronyd_x")),
    ]


def test_a_few_rules_make_one_offer():
    assert [offer.name for offer in offers.on_offer(World(sound("a", *SSHD)).worklist)] == [
        "ready_rules"
    ]


def test_kin_with_one_obstacle_share_an_offer():
    world = World(dict.fromkeys(["partition_for_tmp", "partition_for_var", "chronyd_x"]))
    assert [(offer.name, len(offer.rule_ids)) for offer in offers.on_offer(world.worklist)] == [
        ("partition_for_*", 2),
        ("chronyd_x", 1),
    ]


def test_what_builds_on_a_rule_that_was_given_up_says_so():
    world = World(sound("package_firewalld_installed", "service_firewalld_enabled"))
    world.operations.defer(Actor.POLICY, "package_firewalld_installed", "no")
    assert offers.on_offer(world.worklist)[0].needs_script
    assert (
        "needs package_firewalld_installed"
        in world.worklist["service_firewalld_enabled"].state.obstacle
    )


def test_a_deny_policy_for_a_service_that_stays_off_is_named_for_deferral():
    world = World(sound("fapolicy_default_deny", "service_fapolicyd_enabled"))
    assert [offer.name for offer in offers.on_offer(world.worklist)] == [
        "service_fapolicyd_enabled"
    ]
    world.operations.defer(Actor.POLICY, "service_fapolicyd_enabled", "no")
    assert "needs service_fapolicyd" in world.worklist["fapolicy_default_deny"].state.obstacle


@pytest.mark.parametrize(
    "name",
    ["accounts_tmout", " Accounts_TMOUT", "xccdf_org.ssgproject.content_rule_accounts_tmout"],
)
def test_a_rule_that_is_not_on_offer_is_accepted_by_its_id(name):
    world = World(sound("package_aide_installed", "accounts_tmout"))
    assert world.operations.select(Actor.POLICY, [name], "").rule_ids == ("accounts_tmout",)


def test_a_rule_waits_for_its_prerequisite_unless_they_go_together():
    operations = World(sound("aide_verify_acls", "package_aide_installed")).operations
    with pytest.raises(RefusalError, match="must wait for package_aide_installed"):
        operations.select(Actor.POLICY, ["aide_verify_acls"], "")
    selection = operations.select(Actor.POLICY, ["*aide*"], "")
    assert selection.rule_ids == ("package_aide_installed", "aide_verify_acls")


@pytest.mark.parametrize(
    ("names", "why"),
    [
        ([], "at least one"),
        (["sshd_set_z"], "nearest open rule is sshd_set_"),
        (["other"], "outside"),
    ],
)
def test_a_name_that_gives_no_open_rule_is_refused_with_the_reason(names, why):
    with pytest.raises(RefusalError, match=why):
        offers.resolve(World(sound("other", *SSHD), scope=["sshd_*"]).worklist, names)
