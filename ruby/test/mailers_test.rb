# frozen_string_literal: true

require_relative 'mail_support'

# Rules and flags for mailers, and for other classes that the application does not own.
class MailersTest < FleetTest
  def test_a_mailer_with_no_rule_is_deferred_by_its_class_or_by_one_method
    mailer(:NewsMailer)
    NewsMailer.digest(1).deliver_later
    Jobgate.defer(NewsMailer)
    work
    NewsMailer.welcome(2).deliver_later
    assert_equal [[2, 0, 0], []], [counts(NewsMailer), Board[:ended]]
    Jobgate.undefer(NewsMailer)
    drain(NewsMailer)

    Jobgate.defer('NewsMailer#digest')
    [NewsMailer.digest(3), NewsMailer.welcome(4)].each(&:deliver_later)
    drain(NewsMailer)
    assert_equal [[['digest', 1], ['welcome', 2], ['welcome', 4]], [1, 0, 0]],
                 [Board[:ended], counts('NewsMailer#digest')]
  end

  def test_a_methods_rule_comes_before_its_mailers_and_gets_the_methods_arguments
    mailer(:ShopMailer, limit: 1)
    Jobgate.configure { |gate| gate.rule 'ShopMailer#digest', key: 'user/{0}', key_limit: ->(_user, cap) { cap } }
    [ShopMailer.welcome, ShopMailer.welcome, *Array.new(3) { ShopMailer.digest(7, 2) }].each(&:deliver_later)
    wait_for_counts 'ShopMailer#digest', 1, 2, 0
    assert_equal [[1, 1, 0], 2], [counts(ShopMailer), Jobgate.scope('ShopMailer#digest').key('user/7').status['ready']]
    Jobgate.defer(ShopMailer)
    assert_equal [[2, 0, 0], [3, 0, 0]], [counts(ShopMailer), counts('ShopMailer#digest')]
    Jobgate.undefer(ShopMailer)
    [ShopMailer, 'ShopMailer#digest'].each { |name| drain(name) }
    assert_equal 5, Board[:ended].size
  end

  def test_mail_that_a_flag_has_held_back_still_keeps_to_its_mailers_limit
    mailer(:SlowMailer, limit: 1)
    Jobgate.defer('SlowMailer#digest')
    3.times { |number| SlowMailer.digest(number).deliver_later }
    Jobgate.undefer('SlowMailer#digest')
    work { 2.times { work { flunk 'it ran over the limit' } } }
    drain(SlowMailer)
    assert_equal [['digest', 1], ['digest', 2]], Board[:ended]
    wait_for_counts 'SlowMailer#digest', 0, 0, 0
  end

  def test_a_function_gets_a_mails_params
    mailer(:ParamsMailer, key: ->(*, params:) { params[:user] }, key_limit: 1)
    2.times { ParamsMailer.with(user: 'ada').welcome.deliver_later }
    assert_equal 1, Jobgate.scope(ParamsMailer).key('ada').status['parked']
    drain(ParamsMailer)
    assert_equal [%w[welcome ada]] * 2, Board[:ended]
  end

  def test_the_delivery_job_stands_for_all_mail
    mailer(:AnyMailer)
    Jobgate.defer(ActionMailer::MailDeliveryJob)
    AnyMailer.welcome.deliver_later
    assert_equal [1, 0, 0], counts(ActionMailer::MailDeliveryJob)
  end

  def test_a_mailer_backs_off
    mailer(:BusyMailer, back_off_on: { 'Flaky' => 600 })
    BusyMailer.busy.deliver_later
    work
    assert_equal [1, 0, 0], counts(BusyMailer)
  end

  def test_a_gems_job_gets_a_rule_before_its_class_is_loaded
    Jobgate.configure { |gate| gate.rule 'Vendored', limit: 1 }
    job_class(:Vendored, limit: 5)
    3.times { Vendored.perform_async }
    assert_equal [2, 1, 0], counts(Vendored)
  end

  private

  def mailer(name, **settings)
    Object.const_set(name, Class.new(NotingMailer))
    Jobgate.configure { |gate| gate.rule(name, **settings) } if settings.any?
  end
end
