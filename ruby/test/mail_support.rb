# frozen_string_literal: true

require_relative 'active_job_support'
require 'action_mailer'

ActionMailer::Base.delivery_job = ActionMailer::MailDeliveryJob
ActionMailer::Base.deliver_later_queue_name = 'default'

# Its methods note that they ran, and make no mail. Each test has a subclass.
class NotingMailer < ActionMailer::Base
  def digest(*args) = Board.note(:ended, ['digest', *args])
  def welcome(*args) = Board.note(:ended, ['welcome', *args, *params&.values])
  def busy = raise(Flaky)
end
